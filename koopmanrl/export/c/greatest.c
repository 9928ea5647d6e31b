/* The place of the greatest of n numbers, or NaN if one of them is not finite. */
static double greatest(int n, const double *values)
{
    int best = 0;
    for (int i = 0; i < n; i++) {
        if (!isfinite(values[i])) return NAN;
        if (values[i] > values[best]) best = i;
    }
    return best;
}
