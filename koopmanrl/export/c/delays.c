/* A policy from logs acts on the delay state. `states` and `actions` hold the past, the latest first. */
static void policy(controller *c, const double *x, double *u)
{
    enum { N = CONTROLLER_STATES, M = CONTROLLER_ACTIONS };
    shift(HISTORY, N, c->states);
    for (int i = 0; i < N; i++) c->states[i] = nearest_turn(x[i], middles[i], periods[i]);
    if (!c->begun[0]) {
        for (int i = N; i < HISTORY * N; i++) c->states[i] = c->states[i - N];
        for (int i = 0; i < (HISTORY + DEAD_TIME) * M; i++) c->actions[i] = idle_action[i % M];
        c->begun[0] = 1;
    }
    memcpy(c->delays, c->states, sizeof c->states);
    for (int i = 0; i < (HISTORY - 1) * M; i++) c->delays[HISTORY * N + i] = c->actions[DEAD_TIME * M + i];
#if DEAD_TIME
    pass_dead_time(c);
#endif
    of_delays(c, c->delays, u);
    shift(HISTORY + DEAD_TIME, M, c->actions);
    for (int i = 0; i < M; i++) c->actions[i] = isnan(u[i]) ? c->action[i] : clip(u[i], action_low[i], action_high[i]);
}
