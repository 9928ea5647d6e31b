/* The lower triangle of a positive definite matrix becomes its factor L. Returns whether that worked. */
static int cholesky(int size, double *matrix)
{
    for (int i = 0; i < size; i++) {
        double *row = matrix + i * size;
        for (int j = 0; j < i; j++) row[j] = (row[j] - dot(j, row, matrix + j * size)) / matrix[j * size + j];
        row[i] -= dot(i, row, row);
        if (!(row[i] > 0)) return 0;
        row[i] = sqrt(row[i]);
    }
    return 1;
}

static void divide_by_factor(int size, const double *factor, double *v)
{
    for (int i = 0; i < size; i++) v[i] = (v[i] - dot(i, factor + i * size, v)) / factor[i * size + i];
}

static void divide_by_transposed_factor(int size, const double *factor, double *v)
{
    for (int i = size - 1; i >= 0; i--) {
        v[i] /= factor[i * size + i];
        add_times(i, -v[i], factor + i * size, v);
    }
}
