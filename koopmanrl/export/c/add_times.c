static void add_times(int size, double factor, const double *restrict from, double *restrict to)
{
    int i = 0;
    for (; i < size - size % 2; i += 2) {
        to[i] += factor * from[i];
        to[i + 1] += factor * from[i + 1];
    }
    if (i < size) to[i] += factor * from[i];
}
