static void affine_back(int rows, int columns, const double *matrix, const double *d_out, double *d_x)
{
    for (int i = 0; i < rows; i++) add_times(columns, d_out[i], matrix + i * (columns + 1), d_x);
}
