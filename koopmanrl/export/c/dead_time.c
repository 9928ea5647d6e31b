/* Advance the delay state by the model, under the actions that are on their way. */
static void pass_dead_time(controller *c)
{
    double *past_actions = c->delays + HISTORY * CONTROLLER_STATES;
    for (int age = DEAD_TIME - 1; age >= 0; age--) {
        const double *arriving = c->actions + age * CONTROLLER_ACTIONS;
        lift_state(c, c->delays, c->phi);
        lift_action(c, arriving, c->psi);
        shift(HISTORY, CONTROLLER_STATES, c->delays);
        for (int i = 0; i < CONTROLLER_STATES; i++) {
            double next = 0;
            for (int k = 0; k < PSI; k++) next += c->psi[k] * dot(PHI, model + (i * PSI + k) * PHI, c->phi);
            c->delays[i] = clip(next, trusted_low[i], trusted_high[i]);
        }
        shift(HISTORY - 1, CONTROLLER_ACTIONS, past_actions);
        for (int i = 0; HISTORY > 1 && i < CONTROLLER_ACTIONS; i++) past_actions[i] = arriving[i];
    }
}
