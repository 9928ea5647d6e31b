/* Make room at the front of `count` rows of this size. The last row drops out. */
static void shift(int count, int size, double *rows)
{
    for (int i = count * size - 1; i >= size; i--) rows[i] = rows[i - size];
}
