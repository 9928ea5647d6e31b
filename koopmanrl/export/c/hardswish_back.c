static void hardswish_back(int size, const double *v, double *d_out)
{
    for (int i = 0; i < size; i++) d_out[i] *= v[i] < -3 ? 0 : v[i] > 3 ? 1 : v[i] / 3 + 0.5;
}
