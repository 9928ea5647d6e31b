static void hardswish(int size, const double *v, double *out)
{
    for (int i = 0; i < size; i++) out[i] = v[i] * clip(v[i] * (1.0 / 6) + 0.5, 0, 1);
}
