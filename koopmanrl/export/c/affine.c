/* out = matrix * x + bias. Each row of the matrix ends with its bias. */
static void affine(int rows, int columns, const double *matrix, const double *x, double *out)
{
    for (int i = 0; i < rows; i++, matrix += columns + 1) out[i] = dot(columns, matrix, x) + matrix[columns];
}
