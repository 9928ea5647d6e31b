/* A policy from logs acts on its model's state, in `delays`. `states` and `actions` hold the past, the latest first. */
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
#if LATENT
    memcpy(c->delays, observer_start, sizeof c->delays);
    for (int age = HISTORY - 1; age >= 0; age--) {
        double innovations[N];
        for (int i = 0; i < N; i++) innovations[i] = c->states[age * N + i] - c->delays[i];
        for (int i = 0; i < N + LATENT; i++) c->delays[i] += dot(N, observer_gain + i * N, innovations);
        if (age) model_step(c, c->actions + (DEAD_TIME + age - 1) * M, 0);
    }
#else
    memcpy(c->delays, c->states, sizeof c->states);
    for (int i = 0; i < (HISTORY - 1) * M; i++) c->delays[HISTORY * N + i] = c->actions[DEAD_TIME * M + i];
#endif
#if DEAD_TIME
    for (int age = DEAD_TIME - 1; age >= 0; age--) model_step(c, c->actions + age * M, 1);
#endif
    of_delays(c, c->delays, u);
    shift(HISTORY + DEAD_TIME, M, c->actions);
    for (int i = 0; i < M; i++) c->actions[i] = isnan(u[i]) ? c->action[i] : clip(u[i], action_low[i], action_high[i]);
}
