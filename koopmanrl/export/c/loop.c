/* The running controller: a Kalman filter with a bias in the model's step, and then a plan. */

/* One Gauss-Newton step from `steady` to the action that holds these states. */
static void nearer_steady(controller *c, const double *states)
{
    double gram[ACTIONS * ACTIONS] = {0}, move[ACTIONS] = {0}, trace = 0;
    for (int j = 0; j < READS; j++) {
        const int column = columns[j];
        c->point[j] = column < STATES ? states[column] : c->inputs[column - STATES];
    }
    tangent(c);
    for (int i = 0; i < STATES; i++) {
        const double *slopes = c->slopes + i * READS;
        const double miss = states[i] - c->offsets[i] - dot(READS, slopes, c->point) - c->bias[i];
        double effect[ACTIONS] = {0};
        for (int j = 0; j < READS; j++)
            if (columns[j] >= STATES && columns[j] < STATES + ACTIONS) effect[columns[j] - STATES] += slopes[j];
        for (int a = 0; a < ACTIONS; a++) add_times(ACTIONS, effect[a], effect, gram + a * ACTIONS);
        add_times(ACTIONS, miss, effect, move);
        trace += dot(ACTIONS, effect, effect);
    }
    for (int a = 0; a < ACTIONS; a++) gram[a * (ACTIONS + 1)] += WEAK * trace + 1e-30;
    if (!cholesky(ACTIONS, gram)) return;
    divide_by_factor(ACTIONS, gram, move);
    divide_by_transposed_factor(ACTIONS, gram, move);
    for (int a = 0; a < ACTIONS; a++)
        c->inputs[a] = clip(c->inputs[a] + clip(move[a], -LONGEST_ROUND, LONGEST_ROUND), lowest[STATES + a], highest[STATES + a]);
}

/* As if the system had been held where it is. */
static void begin(controller *c, const double *measured)
{
    for (int i = 0; i < STATES; i++) c->line[i] = isnan(measured[i]) ? c->target[i] : measured[i];
    for (int round = 0; round < FIRST_ROUNDS; round++) nearer_steady(c, c->line);
    memcpy(c->line + STATES, c->inputs, sizeof c->inputs);
    for (int j = WIDTH; j < ROWS * WIDTH; j++) c->line[j] = c->line[j - WIDTH];
    memcpy(c->inputs, rest + STATES, ACTIONS * sizeof(double));
}

/* A reading that jumps far from the forecast after a calm one is passed over. */
static int correct(controller *c, const double *measured)
{
    double surprise[STATES];
    int status = CONTROLLER_OK;
    for (int j = 0; j < READS; j++) c->point[j] = c->line[START - WIDTH + reads[j]];
    tangent(c);
    for (int i = 0; i < STATES; i++) {
        c->line[START + i] = c->offsets[i] + dot(READS, c->slopes + i * READS, c->point) + c->bias[i];
        const double size = fabs(measured[i] - c->line[START + i]) / glitch_sizes[i];
        const int glitch = c->calm[i] > 0 && size > 1;
        c->calm[i] = size < CALM;
        surprise[i] = isnan(measured[i]) || glitch ? 0 : measured[i] - c->line[START + i];
        if (glitch) status = CONTROLLER_BAD_INPUT;
    }
    for (int lag = 0; lag <= HISTORY; lag++) {
        double *states = lag < HISTORY ? c->line + START - lag * WIDTH : c->bias;
        for (int i = 0; i < STATES; i++) states[i] += dot(STATES, correction + (lag * STATES + i) * STATES, surprise);
    }
    return status;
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

void controller_reset(controller *c)
{
    memset(c, 0, sizeof *c);
    memcpy(c->target, rest, sizeof c->target);
    memcpy(c->inputs, rest + STATES, sizeof c->inputs);
}

int controller_step(controller *c, const double *observation, const double *target, const double *disturbance,
                    const double *applied, double *action)
{
    double measured[STATES], low[ACTIONS], high[ACTIONS], *now = c->line + START + STATES;
    int status;
    for (int i = 0; i < STATES; i++) measured[i] = NAN;
    status = take(STATES, 0, observation, ABSURD, measured) | take(STATES, 0, target, HUGE_VAL, c->target)
             | take(WIDTH - STATES - ACTIONS, STATES + ACTIONS, disturbance, ABSURD, c->inputs + ACTIONS);
    if (!c->begun) begin(c, measured);
    memmove(c->line, c->line + WIDTH, (ROWS - 1) * WIDTH * sizeof(double));
    for (int row = NOW; row < ROWS; row++)
        for (int j = ACTIONS; j < WIDTH - STATES; j++) c->line[row * WIDTH + STATES + j] = c->inputs[j];
    for (int row = c->begun ? NOW - 1 : 0; row < NOW; row++)
        status |= take(ACTIONS, STATES, applied, ABSURD, c->line + row * WIDTH + STATES);
    memcpy(c->before, c->line, sizeof c->before);
    if (c->begun) status |= correct(c, measured);
    c->begun = 1;

    for (int i = 0; i < STATES; i++) c->reference[i] = clip(c->target[i], lowest[i], highest[i]);
    if (PRICES_ACTIONS) nearer_steady(c, c->reference);
    for (int i = 0; i < ACTIONS; i++) {
        const double last = clip(now[i - WIDTH], lowest[STATES + i], highest[STATES + i]);
        low[i] = fmax(last - reach[i], lowest[STATES + i]);
        high[i] = fmin(last + reach[i], highest[STATES + i]);
        c->reference[STATES + i] = c->reference[STATES + ACTIONS + i] = c->inputs[i];
    }
    if (!plan(c, low, high)) status |= CONTROLLER_SOLVER_FAILED;
    for (int i = 0; i < ACTIONS; i++) {
        now[i] = clip(now[i], low[i], high[i]);
        action[i] = clip(now[i] * scales[STATES + i] + centres[STATES + i], action_low[i], action_high[i]);
    }
    return status;
}
