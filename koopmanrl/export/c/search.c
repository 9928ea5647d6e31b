/* The action that minimises the polynomial with the coefficients `q`: on a grid, and then ever closer along each axis. */

static void consider(controller *c, const double *trial, double *u)
{
    lift_powers(c, trial, c->powers);
    const double value = dot(POWERS, c->powers, c->q);
    if (value < c->least[0]) {
        c->least[0] = value;
        memcpy(u, trial, sizeof c->trial);
    }
}

static void search(controller *c, double *u)
{
    for (int i = 0; i < CONTROLLER_ACTIONS; i++) u[i] = NAN;
    c->least[0] = HUGE_VAL;
    for (int i = 0; i < GRID; i++) consider(c, grid + i * CONTROLLER_ACTIONS, u);
    for (double reach = FIRST_REACH; reach > FINEST_REACH; reach /= NARROWING) {
        for (int axis = 0; axis < CONTROLLER_ACTIONS; axis++) {
            const double low = action_low[axis], high = action_high[axis], start = u[axis];
            memcpy(c->trial, u, sizeof c->trial);
            c->least[0] = HUGE_VAL;
            for (int i = 0; i < OFFSETS; i++) {
                c->trial[axis] = clip(start + reach * (high - low) * offsets[i], low, high);
                consider(c, c->trial, u);
            }
        }
    }
}
