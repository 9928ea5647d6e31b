/* Each is an earlier one times a variable. */
static void monomials(int count, const int *parent, const int *variable, const double *z, double *out)
{
    out[0] = 1;
    for (int i = 1; i < count; i++) out[i] = out[parent[i]] * z[variable[i]];
}
