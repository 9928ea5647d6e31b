static void gaussians(int count, int size, const double *centres, const double *sharpness, const double *z, double *out)
{
    const double square = dot(size, z, z);
    affine(count, size, centres, z, out); /* centre . z - |centre|^2 / 2 */
    for (int k = 0; k < count; k++) out[k] = exp(clip(sharpness[k] * (out[k] - square / 2), -60, 0));
}
