/* Advance the model's state under an action. The measured states of a `forecast` stay near what the logs cover. */
static void model_step(controller *c, const double *action, int forecast)
{
    double *past_actions = c->delays + DELAYS * NEWEST;
    lift_state(c, c->delays, c->phi);
    lift_action(c, action, c->psi);
    shift(DELAYS, NEWEST, c->delays);
    for (int i = 0; i < NEWEST; i++) {
        double next = 0;
        for (int k = 0; k < PSI; k++) next += c->psi[k] * dot(PHI, model + (i * PSI + k) * PHI, c->phi);
        c->delays[i] = forecast && i < CONTROLLER_STATES ? clip(next, trusted_low[i], trusted_high[i]) : next;
    }
    shift(DELAYS - 1, CONTROLLER_ACTIONS, past_actions);
    for (int i = 0; DELAYS > 1 && i < CONTROLLER_ACTIONS; i++) past_actions[i] = action[i];
}
