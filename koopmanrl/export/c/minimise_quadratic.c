/* Over a box, by exact steps along each axis. The coefficients are those of the monomials up to degree 2. */
static void minimise_quadratic(int size, const double *coefficients, const double *low, const double *high, double *v)
{
    const double *squares = coefficients + 1 + size;
    for (int i = 0; i < size; i++) v[i] = (low[i] + high[i]) / 2;
    for (int sweep = 0; sweep < (size > 1 ? 100 : 1); sweep++) {
        double farthest = 0;
        for (int i = 0; i < size; i++) {
            const double before = v[i], curvature = squares[i * size - i * (i - 1) / 2];
            double slope = coefficients[1 + i];
            v[i] = (low[i] + high[i]) / 2;
            for (int j = 0; j < size; j++) {
                const int a = i < j ? i : j, b = i < j ? j : i;
                slope += (i == j ? 2 : 1) * squares[a * size - a * (a - 1) / 2 + b - a] * v[j];
            }
            v[i] = clip(v[i] - slope / (2 * fmax(curvature, 1e-20)), low[i], high[i]);
            farthest = fmax(farthest, fabs(v[i] - before) / (high[i] - low[i]));
        }
        if (farthest <= 1e-9) break;
    }
}
