/* One step's program. A `line` holds rows of states and inputs, in scaled units, and the present is its row NOW.
 * `free` is that line with every move at zero, and `effects` says how each of its numbers from NOW on follows the moves. */

enum { START = NOW * WIDTH };

static void forecast(controller *c)
{
    memcpy(c->free, c->line, sizeof c->free);
    memset(c->effects, 0, sizeof c->effects);
    for (int step = 0; step <= HORIZON; step++) {
        for (int i = 0; i < ACTIONS; i++) {
            const int place = step * WIDTH + STATES + i;
            c->free[START + place] = 0;
            for (int knot = 0; knot < KNOTS; knot++) c->effects[place * MOVES + knot * ACTIONS + i] = basis[step * KNOTS + knot];
        }
    }
    for (int row = START; row < START + HORIZON * WIDTH; row += WIDTH) {
        for (int j = 0; j < READS; j++) c->point[j] = c->before[row + reads[j]];
        tangent(c);
        for (int i = 0; i < STATES; i++) {
            double value = c->offsets[i] + c->bias[i], *effect = c->effects + (row + WIDTH + i - START) * MOVES;
            for (int j = 0; j < READS; j++) {
                const int source = row + reads[j];
                value += c->jacobian[i * READS + j] * c->free[source];
                if (source >= START) add_times(MOVES, c->jacobian[i * READS + j], c->effects + (source - START) * MOVES, effect);
            }
            c->free[row + WIDTH + i] = value;
        }
    }
}

static void add_costs(controller *c, int rank, int size, const double *factor, int row)
{
    for (; rank > 0; rank--, factor += size) {
        double value = 0, *effect = c->solution;
        memset(effect, 0, sizeof c->solution);
        for (int j = 0; j < size; j++) {
            const int source = row + costed[j];
            if (factor[j] == 0) continue;
            value += factor[j] * (c->free[source] - c->reference[j]);
            if (source >= START) add_times(MOVES, factor[j], c->effects + (source - START) * MOVES, effect);
        }
        for (int a = 0; a < MOVES; a++) {
            if (effect[a] == 0) continue;
            c->gradient[a] += effect[a] * value;
            add_times(a + 1, effect[a], effect, c->hessian + a * UNKNOWNS);
        }
    }
}

/* Writes the best plan into the line, and returns whether it was found. `first` bounds the first move. */
static int plan(controller *c, const double *first_low, const double *first_high)
{
    double total = 0;
    int row = 0;
    forecast(c);
    memset(c->hessian, 0, sizeof c->hessian);
    memset(c->gradient, 0, sizeof c->gradient);
    for (int step = 0; step < HORIZON; step++) add_costs(c, RANK, STATES + 2 * ACTIONS, stage, START + step * WIDTH);
    add_costs(c, STATES, STATES, final, START + HORIZON * WIDTH);
    for (int a = 0; a < MOVES; a++) total += c->hessian[a * (UNKNOWNS + 1)];
    for (int a = 0; a < UNKNOWNS; a++) c->hessian[a * (UNKNOWNS + 1)] += a < MOVES ? DAMPING * total / MOVES : STIFFNESS;

    memset(c->matrix, 0, sizeof c->matrix);
    for (; row < MOVES; row++) {
        c->matrix[row * UNKNOWNS + row] = 1;
        c->lower[row] = row < ACTIONS ? first_low[row] : lowest[STATES + row % ACTIONS];
        c->upper[row] = row < ACTIONS ? first_high[row] : highest[STATES + row % ACTIONS];
    }
    for (int k = 0; k < RATES; k++, row++) {
        c->matrix[row * UNKNOWNS + rated[k] + ACTIONS] = 1;
        c->matrix[row * UNKNOWNS + rated[k]] = -1;
        c->lower[row] = -rates[k];
        c->upper[row] = rates[k];
    }
    for (int k = 0; k < STATE_LIMITS; k++, row++) {
        add_times(MOVES, signs[k], c->effects + (limited[k] - START) * MOVES, c->matrix + row * UNKNOWNS);
        c->matrix[row * UNKNOWNS + MOVES + slacks[k]] = -1;
        c->lower[row] = -HUGE_VAL;
        c->upper[row] = signs[k] * (state_limits[k] - c->free[limited[k]])
                        - shares[k] * fmax(signs[k] * (state_limits[k] - c->free[origins[k]]), 0);
    }
    if (!solve_program(c)) return 0;
    for (int j = 0; j < (HORIZON + 1) * WIDTH; j++)
        c->line[START + j] = c->free[START + j] + dot(MOVES, c->effects + j * MOVES, c->solution);
    return 1;
}
