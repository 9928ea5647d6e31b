void controller_reset(controller *c)
{
    memset(c, 0, sizeof *c);
    memcpy(c->action, idle_action, sizeof c->action);
}

int controller_step(controller *c, const double *observation, double *action)
{
    int sound = 1;
    for (int i = 0; i < CONTROLLER_STATES; i++) sound &= isfinite(observation[i]) != 0;
    if (sound) policy(c, observation, action);
    for (int i = 0; sound && i < CONTROLLER_ACTIONS; i++) sound = !isnan(action[i]);
    for (int i = 0; i < CONTROLLER_ACTIONS; i++)
        action[i] = c->action[i] = sound ? clip(action[i], action_low[i], action_high[i]) : c->action[i];
    return sound ? CONTROLLER_OK : CONTROLLER_BAD_INPUT;
}
