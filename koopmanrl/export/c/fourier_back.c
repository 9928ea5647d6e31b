static void fourier_back(int size, int order, const double *out, const double *d_out, double *d_z)
{
    const int half = order * size;
    for (int i = 0; i < half; i++) d_z[i % size] += (i / size + 1) * (d_out[i] * out[half + i] - d_out[half + i] * out[i]);
}
