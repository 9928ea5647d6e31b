static void gaussians_back(int count, int size, const double *centres, const double *sharpness, const double *z,
                           const double *out, double *d_out, double *d_z)
{
    double total = 0;
    for (int k = 0; k < count; k++) total += d_out[k] *= out[k] * sharpness[k];
    affine_back(count, size, centres, d_out, d_z);
    add_times(size, -total, z, d_z);
}
