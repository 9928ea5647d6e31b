/* The model's step from `point`, as offsets + jacobian * point. Beyond the covered range it goes on in a straight line. */
static void tangent(controller *c)
{
    enum { OF_STATE = READS - (WIDTH - STATES) };
    for (int j = 0; j < READS; j++) {
        c->inside[j] = clip(c->point[j], covered_low[columns[j]], covered_high[columns[j]]);
        c->raw[j] = c->inside[j] * scales[columns[j]] + centres[columns[j]];
    }
    lift_state(c, c->raw, c->phi);
    lift_action(c, c->raw + OF_STATE, c->psi);
    memset(c->jacobian, 0, sizeof c->jacobian);
    for (int i = 0; i < STATES; i++) {
        double *gradient = c->jacobian + i * READS;
        memset(c->d_phi, 0, sizeof c->d_phi);
        for (int k = 0; k < PSI; k++) {
            const double *row = model + (i * PSI + k) * PHI;
            add_times(PHI, c->psi[k], row, c->d_phi);
            c->d_psi[k] = dot(PHI, row, c->phi);
        }
        c->offsets[i] = dot(PSI, c->d_psi, c->psi);
        lift_state_back(c, c->phi, c->d_phi, gradient);
        lift_action_back(c, c->psi, c->d_psi, gradient + OF_STATE);
        for (int j = 0; j < READS; j++) gradient[j] *= scales[columns[j]];
        c->offsets[i] -= dot(READS, gradient, c->inside);
    }
}
