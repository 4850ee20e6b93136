#define bIdx(N) ((int) blockIdx.N)
#define tIdx(N) ((int) threadIdx.N)
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif

__device__ static void argred_argmin(float const *__restrict__ a, float const *__restrict__ b, int const arg_m, float *__restrict__ out_value, int *__restrict__ out_index);
__device__ static void argred_argmin(float const *__restrict__ a, float const *__restrict__ b, int const arg_m, float *__restrict__ out_value, int *__restrict__ out_index)
{
  bool best_found;
  int best_index;
  float best_value;
  float candidate;
  bool wins;

  best_value = INFINITY;
  best_index = -1;
  best_found = false;
  for (int j = 0; j < arg_m; ++j)
  {
    candidate = fabsf(a[j] - b[j]);
    wins = !best_found || (best_value == best_value && !(candidate >= best_value));
    best_value = (wins ? candidate : best_value);
    best_index = (wins ? j : best_index);
    best_found = wins || best_found;
  }
  out_value[0] = best_value;
  out_index[0] = best_index;
}

extern "C" __global__ void __launch_bounds__(1) rows(float const *__restrict__ a, float const *__restrict__ b, int *__restrict__ ix, int const m, int const n, float *__restrict__ v)
{
  int argmin_index;
  float argmin_value;

  for (int i = 0; i < n; ++i)
  {
    argred_argmin(&(a[m * i]), &(b[0]), m, &(argmin_value), &(argmin_index));
    v[i] = argmin_value;
    ix[i] = argmin_index;
  }
}
