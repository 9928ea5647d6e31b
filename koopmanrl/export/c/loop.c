/* The running controller: a Kalman filter with a bias in the model's step, and then a plan. */

/* One Gauss-Newton step towards the latent states and the actions that hold the measured ones of these states. */
static void nearer_steady(controller *c, double *states)
{
    enum { LATENT = STATES - MEASURED, FREE = LATENT + ACTIONS };
    double gram[FREE * FREE] = {0}, move[FREE] = {0}, trace = 0;
    for (int j = 0; j < READS; j++) {
        const int column = columns[j];
        c->point[j] = column < STATES ? states[column] : c->inputs[column - STATES];
    }
    tangent(c);
    for (int i = 0; i < STATES; i++) {
        const double *jacobian = c->jacobian + i * READS;
        const double miss = states[i] - c->offsets[i] - dot(READS, jacobian, c->point) - c->bias[i];
        double effect[FREE] = {0};
        for (int j = 0; j < READS; j++)
            if (columns[j] >= MEASURED && columns[j] < MEASURED + FREE) effect[columns[j] - MEASURED] += jacobian[j];
        if (i >= MEASURED) effect[i - MEASURED] -= 1;
        for (int a = 0; a < FREE; a++) add_times(FREE, effect[a], effect, gram + a * FREE);
        add_times(FREE, miss, effect, move);
        trace += dot(FREE, effect, effect);
    }
    for (int a = 0; a < FREE; a++) gram[a * (FREE + 1)] += WEAK * trace + 1e-30;
    if (!cholesky(FREE, gram)) return;
    divide_by_factor(FREE, gram, move);
    divide_by_transposed_factor(FREE, gram, move);
    for (int a = 0; a < FREE; a++) {
        double *value = a < LATENT ? states + MEASURED + a : c->inputs + (a - LATENT);
        *value = clip(*value + clip(move[a], -LONGEST_ROUND, LONGEST_ROUND), lowest[MEASURED + a], highest[MEASURED + a]);
    }
}

/* As if the system had been held where it is. */
static int begin(controller *c, const double *measured)
{
    double *row = c->line;
    int status = CONTROLLER_OK;
    for (int i = 0; i < MEASURED; i++) {
        row[i] = isnan(measured[i]) ? c->setpoints[i] : measured[i];
        c->lag[i] = row[i] - clip(rest[i], lowest[i], highest[i]);
        if (!isnan(measured[i])) note_reading(c, i);
        else if (!is_slow(c, i)) status = CONTROLLER_BAD_INPUT;
    }
    for (int round = 0; round < FIRST_ROUNDS; round++) nearer_steady(c, row);
    memcpy(c->reference, row, STATES * sizeof(double));
    memcpy(row + STATES, c->inputs, sizeof c->inputs);
    for (int j = WIDTH; j < ROWS * WIDTH; j++)
        if (j < START || j % WIDTH < STATES + ACTIONS) c->line[j] = c->line[j - WIDTH];
    memcpy(c->inputs, rest + STATES, ACTIONS * sizeof(double));
    return status;
}

/* -1 for action a on its lower bound, 1 on its upper, and 0 between. */
static int side(int a, double action)
{
    return (action > highest[STATES + a] - ON_BOUND) - (action < lowest[STATES + a] + ON_BOUND);
}

/* The filter of state i begins again, at a steady state. */
static void restart(controller *c, int i, double state, double bias)
{
    for (int row = 0; row <= NOW; row++) c->line[row * WIDTH + i] = state;
    c->bias[i] = bias;
}

/* The forecast of the present row, and its update by the readings that are believed. */
static int correct(controller *c, const double *measured, const double *last)
{
    static const int statuses[] = {
        [DOUBTFUL] = CONTROLLER_MODEL_MISMATCH, [MISSING] = CONTROLLER_BAD_INPUT, [WILD] = CONTROLLER_BAD_INPUT,
        [DEAD] = CONTROLLER_BAD_INPUT | CONTROLLER_SENSOR_FAULT, [STUCK] = CONTROLLER_SENSOR_FAULT, [WAITING] = CONTROLLER_OK,
    };
    double innovations[STATES] = {0}, change[FILTERED], travelled = 0;
    int status = CONTROLLER_OK, saturated = 0, beyond_noise = 0, slow = 0, used[MEASURED] = {0};
    for (int i = 0; i < MEASURED; i++) slow |= is_slow(c, i);
    for (int a = 0; a < ACTIONS; a++) saturated |= side(a, last[a]) != 0;
    for (int j = 0; j < READS; j++) c->point[j] = c->line[START - WIDTH + reads[j]];
    tangent(c);
    for (int i = 0; i < STATES; i++)
        c->line[START + i] = clip(c->offsets[i] + dot(READS, c->jacobian + i * READS, c->point) + c->bias[i], -ABSURD, ABSURD);
    for (int i = 0; i < MEASURED; i++) {
        const double expected = c->line[START + i];
        const int verdict = check(c, i, measured[i], expected, last, saturated), believed = verdict == SOUND || verdict == DOUBTFUL;
        if (verdict == STUCK && c->verdict[i] != STUCK) {
            restart(c, i, c->trusted_state[i], c->trusted_bias[i]);
        } else if (verdict == BACK || (believed && !LINEAR && fabs(measured[i] - expected) > LOST * jumps[i])) {
            restart(c, i, measured[i], 0);
            status |= CONTROLLER_MODEL_MISMATCH;
        } else if (believed) {
            used[i] = 1;
            innovations[i] = measured[i] - expected;
        }
        beyond_noise |= fabs(innovations[i]) > BAND * noise[i];
        c->verdict[i] = verdict;
        status |= statuses[verdict];
    }
    filter_change(c, innovations, used, slow, change);
    for (int lag = 0; lag <= HISTORY; lag++)
        add_times(STATES, 1, change + lag * STATES, lag < HISTORY ? c->line + START - lag * WIDTH : c->bias);
    for (int a = 0; beyond_noise && a < ACTIONS; a++) travelled = fmax(travelled, fabs(dot(STATES, disturbance_gain + a * STATES, change + HISTORY * STATES)));
    c->travel[0] = fmin(c->travel[0] * (1 - 1.0 / HORIZON) + travelled, 2 * RESTLESS);
    return status;
}

/* Whether a large estimated disturbance holds the whole plan of some action on a bound. */
static int saturated_by_disturbance(const controller *c)
{
    for (int a = 0; a < ACTIONS; a++) {
        const int first = side(a, c->line[START + STATES + a]), end = side(a, c->line[(ROWS - 1) * WIDTH + STATES + a]);
        if (first == end && (double)first * dot(STATES, disturbance_gain + a * STATES, c->bias) < -SATURATING) return 1;
    }
    return 0;
}

/* Scale the numbers from this column on. One that is missing, or not below `limit`, leaves its place as it was. */
static int take(int size, int column, const double *given, double limit, double *scaled)
{
    int status = CONTROLLER_OK;
    for (int i = 0; given && i < size; i++) {
        const double value = (given[i] - centres[column + i]) / scales[column + i];
        if (fabs(value) < limit) scaled[i] = clip(value, -ABSURD, ABSURD);
        else status = CONTROLLER_BAD_INPUT;
    }
    return status;
}

/* Into the rows from now on, which lie `stride` apart.
 * A value other than the one announced for now replaces all that were to follow. */
static int announce(int size, int column, const double *now, const double *preview, int steps, double limit, double *rows, int stride)
{
    int status = CONTROLLER_OK;
    for (int i = 0; i < size; i++) {
        double value = rows[i];
        if (column == 0 && !steered[i]) continue; /* a zone needs no target */
        if (now) status |= take(1, column + i, now + i, limit, &value);
        if (column == 0 && periods[i] > 0) {
            const double off = nearest_turn(value, rows[i], periods[i]) - rows[i];
            if (fabs(off) < ON_BOUND * periods[i]) value = rows[i];
        }
        if (value == rows[i] && !preview) continue;
        rows[i] = value;
        for (int step = 0; step < HORIZON; step++) {
            if (preview && step < steps) status |= take(1, column + i, preview + step * size + i, limit, &value);
            rows[(step + 1) * stride + i] = value;
        }
    }
    return status;
}

/* An axis that keeps turning would use up its digits, so it is moved back. The bias makes up for that in the model. */
static void turn_back(controller *c, int i, double turns)
{
    for (int j = i; j < ROWS * WIDTH; j += WIDTH) c->line[j] -= turns;
    c->anchor[i] -= turns;
    c->last_reading[i] -= turns;
    c->trusted_state[i] -= turns;
    for (int k = 0; k < STATES; k++) {
        double effect = k == i ? -1 : 0;
        for (int j = 0; j < READS; j++)
            if (columns[j] == i) effect += c->jacobian[k * READS + j];
        c->bias[k] += effect * turns;
        if (k < MEASURED) c->trusted_bias[k] += effect * turns;
    }
}

/* An angle is taken in the turn of the last estimate. So are its setpoints, unless limits forbid the shorter way. */
static void unwrap(controller *c, double *measured)
{
    for (int i = 0; i < MEASURED; i++) {
        const int unlimited = isinf(lowest[i]) && isinf(highest[i]);
        double near = c->begun[0] ? c->line[START - WIDTH + i] : rest[i];
        if (LINEAR && SETPOINT_POLE == 0 && unlimited && periods[i] > 0 && fabs(near - rest[i]) > periods[i]) {
            turn_back(c, i, near - nearest_turn(near, rest[i], periods[i]));
            near = c->line[START - WIDTH + i];
        }
        measured[i] = nearest_turn(measured[i], near, periods[i]);
        for (int j = i; periods[i] > 0 && j < (HORIZON + 1) * MEASURED; j += MEASURED)
            near = c->setpoints[j] = nearest_turn(c->setpoints[j], unlimited ? near : rest[i], periods[i]);
    }
}

void controller_reset(controller *c)
{
    memset(c, 0, sizeof *c);
    for (int j = 0; j < ROWS * WIDTH; j++) c->line[j] = rest[j % WIDTH];
    for (int j = 0; j < (HORIZON + 1) * MEASURED; j++) c->setpoints[j] = rest[j % MEASURED];
    memcpy(c->inputs, rest + STATES, sizeof c->inputs);
    for (int i = 0; i < MEASURED; i++) {
        c->anchor[i] = c->last_reading[i] = c->innovation[i] = NAN;
        c->interval[i] = declared[i];
        c->readings[i] = declared[i] > 1 ? 2 : 0;
    }
}

int controller_step(controller *c, const double *observation, const double *target, const double *disturbance,
                    const double *applied, double *action)
{
    return controller_step_ahead(c, observation, target, disturbance, applied, NULL, 0, NULL, 0, action);
}

int controller_step_ahead(controller *c, const double *observation, const double *target, const double *disturbance,
                          const double *applied, const double *target_preview, int target_steps,
                          const double *disturbance_preview, int disturbance_steps, double *action)
{
    double measured[MEASURED], expected[MEASURED], last[ACTIONS], low[ACTIONS], high[ACTIONS], *now = c->line + START + STATES;
    int status = CONTROLLER_OK;
    for (int j = 0; j < (ROWS - 1) * WIDTH; j++) c->line[j] = c->line[j + WIDTH];
    for (int j = 0; j < HORIZON * MEASURED; j++) c->setpoints[j] = c->setpoints[j + MEASURED];
    for (int i = 0; i < MEASURED; i++) {
        measured[i] = NAN;
        expected[i] = clip(c->setpoints[i], lowest[i], highest[i]);
    }
    take(MEASURED, 0, observation, ABSURD, measured); /* the sensors say what a missing reading means */
    status |= announce(MEASURED, 0, target, target_preview, target_steps, HUGE_VAL, c->setpoints, MEASURED);
    status |= announce(WIDTH - STATES - ACTIONS, STATES + ACTIONS, disturbance, disturbance_preview, disturbance_steps,
                       FARTHEST_DISTURBANCE, now + ACTIONS, WIDTH);
    for (int j = ACTIONS; j < WIDTH - STATES; j++) c->inputs[j] = now[j];
    unwrap(c, measured);
    if (!c->begun[0]) status |= begin(c, measured);
    for (int row = c->begun[0] ? NOW - 1 : 0; row < NOW; row++)
        status |= take(ACTIONS, STATES, applied, FARTHEST_APPLIED, c->line + row * WIDTH + STATES);
#if !LINEAR
    memcpy(c->before, c->line, sizeof c->before);
#endif
    for (int i = 0; i < ACTIONS; i++) last[i] = clip(now[i - WIDTH], lowest[STATES + i], highest[STATES + i]);
    if (c->begun[0]) status |= correct(c, measured, last);
    c->begun[0] = 1;

    for (int i = 0; i < MEASURED; i++) {
        c->lag[i] = SETPOINT_POLE * (c->lag[i] + expected[i] - clip(c->setpoints[i], lowest[i], highest[i]));
        c->reference[i] = reference_at(c, 0, i);
    }
    if (WEIGHS_ACTIONS) nearer_steady(c, c->reference);
    for (int i = 0; i < ACTIONS; i++) {
        low[i] = fmax(last[i] - reach[i], lowest[STATES + i]);
        high[i] = fmin(last[i] + reach[i], highest[STATES + i]);
        c->reference[STATES + i] = c->reference[STATES + ACTIONS + i] = c->inputs[i];
    }
    if (!plan(c, low, high)) status |= CONTROLLER_SOLVER_FAILED;
    if (c->travel[0] > RESTLESS || saturated_by_disturbance(c)) status |= CONTROLLER_MODEL_MISMATCH;
    for (int i = 0; i < ACTIONS; i++) {
        if (HAS_SAFE_ACTION && status & CONTROLLER_SENSOR_FAULT) now[i] = safe_action[i];
        now[i] = clip(now[i], low[i], high[i]);
        action[i] = clip(now[i] * scales[STATES + i] + centres[STATES + i], action_low[i], action_high[i]);
    }
    return status;
}
