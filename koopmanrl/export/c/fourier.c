static void fourier(int size, int order, const double *z, double *sines)
{
    double *cosines = sines + order * size;
    for (int i = 0; i < size; i++) {
        sines[i] = sin(z[i]);
        cosines[i] = cos(z[i]);
    }
    for (int i = size; i < order * size; i++) {
        sines[i] = sines[i - size] * cosines[i % size] + cosines[i - size] * sines[i % size];
        cosines[i] = cosines[i - size] * cosines[i % size] - sines[i - size] * sines[i % size];
    }
}
