/* The update of the remembered states and the bias. While a sensor is slow, the covariance is carried along. */
static void filter_change(controller *c, const double *innovations, const int *believed, int slow, double *change)
{
    if (!slow || !HAS_FILTER) {
        c->varying[0] = 0;
        for (int j = 0; j < FILTERED; j++) change[j] = dot(STATES, correction + j * STATES, innovations);
        return;
    }
    if (!c->varying[0]) memcpy(c->covariance, steady_covariance, sizeof steady_covariance);
    memset(change, 0, FILTERED * sizeof(double));
    for (int i = 0; i < MEASURED; i++) {
        double *column = c->product;
        if (!believed[i]) continue;
        memcpy(column, c->covariance + i * FILTERED, FILTERED * sizeof(double));
        add_times(FILTERED, (innovations[i] - change[i]) / (column[i] + variances[i]), column, change);
        for (int j = 0; j < FILTERED; j++)
            add_times(FILTERED, -column[j] / (column[i] + variances[i]), column, c->covariance + j * FILTERED);
    }
    for (int i = 0; i < FILTERED; i++)
        for (int j = 0; j < FILTERED; j++)
            c->product[i * FILTERED + j] = dot(FILTERED, transition + i * FILTERED, c->covariance + j * FILTERED);
    c->varying[0] = 1;
    for (int i = 0; i < FILTERED; i++) {
        for (int j = 0; j <= i; j++) {
            const double entry = dot(FILTERED, c->product + i * FILTERED, transition + j * FILTERED) + process_noise[i * FILTERED + j];
            c->covariance[i * FILTERED + j] = c->covariance[j * FILTERED + i] = entry;
            c->varying[0] &= isfinite(entry) && (j < i || entry >= 0);
        }
    }
}
