static void monomials_back(int count, const int *parent, const int *variable, const double *z, const double *out,
                           double *d_out, double *d_z)
{
    for (int i = count - 1; i > 0; i--) {
        d_z[variable[i]] += d_out[i] * out[parent[i]];
        d_out[parent[i]] += d_out[i] * z[variable[i]];
    }
}
