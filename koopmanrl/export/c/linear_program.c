/* The program of a linear model. Its Hessian and its rows never change, so they were factorised at export. */

#define NORMALS normals
#define LENGTHS lengths

/* The free response, and from it the plan that meets no limit. */
static int condense(controller *c)
{
    double *unlimited = c->unlimited, *row = c->free + START;
    const double *gain = state_gains;
    for (int j = 0; j < UNKNOWNS; j++) unlimited[j] = 0;
    for (int i = 0; i < ACTIONS; i++) {
        add_times(MOVES, row[STATES + i - WIDTH], last_gains + i * MOVES, unlimited);
        add_times(MOVES, c->reference[STATES + i], steady_gains + i * MOVES, unlimited);
    }
    for (int step = 0; step <= HORIZON; step++, row += WIDTH) {
        for (int i = 0; i < STATES; i++, gain += MOVES) {
            double error;
            if (step) {
                row[i] = model_offsets[i] + c->bias[i];
                for (int j = 0; j < READS; j++) row[i] += model_jacobian[i * READS + j] * row[reads[j] - WIDTH];
            }
            error = row[i] - reference_at(c, step, i);
            for (int j = 0; j < MOVES; j++) unlimited[j] += gain[j] * error;
        }
    }
    return 1;
}

/* Only the planned actions are read again. */
static void follow(controller *c, const double *moves)
{
    for (int i = 0; i < ACTIONS; i++) {
        double *planned = c->line + START + STATES + i;
        for (int knot = 0; knot < KNOTS; knot++) {
            const int last = knot + 1 == KNOTS, steps = (last ? HORIZON + 1 : knots[knot + 1]) - knots[knot];
            double action = moves[knot * ACTIONS + i];
            const double slope = last ? 0 : (moves[(knot + 1) * ACTIONS + i] - action) / (double)steps;
            for (int step = 0; step < steps; step++, planned += WIDTH, action += slope) *planned = action;
        }
    }
}
