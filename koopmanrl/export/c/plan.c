/* Writes the best plan into the line, and returns whether it was found. `first` bounds the first move. */
static int plan(controller *c, const double *first_low, const double *first_high)
{
    double moves[MOVES];
    int row = 0;
    for (int j = 0; j < START + STATES; j++) c->free[j] = c->line[j];
    for (int j = START; j < ROWS * WIDTH; j += WIDTH)
        for (int i = STATES + ACTIONS; i < WIDTH; i++) c->free[j + i] = c->line[j + i];
    if (!condense(c)) return 0;
    for (; row < MOVES; row++) {
        c->lower[row] = (row < ACTIONS ? first_low[row] : lowest[STATES + row % ACTIONS]) / LENGTHS[row];
        c->upper[row] = (row < ACTIONS ? first_high[row] : highest[STATES + row % ACTIONS]) / LENGTHS[row];
    }
    for (int k = 0; k < RATES; k++, row++) {
        c->upper[row] = rates[k] / LENGTHS[row];
        c->lower[row] = -c->upper[row];
    }
    for (int k = 0; k < STATE_LIMITS; k++, row++) {
        const double room = clip(signs[k] * (state_limits[k] - c->free[origins[k]]), 0, HUGE_VAL);
        c->lower[row] = -HUGE_VAL;
        c->upper[row] = (signs[k] * (state_limits[k] - c->free[limited[k]]) - shares[k] * room) / LENGTHS[row];
    }
    if (!solve_program(c)) return 0;
    for (int a = 0; a < MOVES; a++) moves[a] = LENGTHS[a] * dot(UNKNOWNS, NORMALS + a * UNKNOWNS, c->solution);
    follow(c, moves);
    return 1;
}
