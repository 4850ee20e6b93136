#define bIdx(N) ((int) blockIdx.N)
#define tIdx(N) ((int) threadIdx.N)
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif

__device__ static void argred_argmin_step_float32_int32(float const best_value, int const best_index, bool const best_found, float const new_value, int const new_index, bool const new_found, float *__restrict__ out_value, int *__restrict__ out_index, bool *__restrict__ out_found);
__device__ static void argred_argmin_step_float32_int32(float const best_value, int const best_index, bool const best_found, float const new_value, int const new_index, bool const new_found, float *__restrict__ out_value, int *__restrict__ out_index, bool *__restrict__ out_found)
{
  bool wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value >= best_value) : !(new_value == new_value) || best_value >= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

extern "C" __global__ void __launch_bounds__(1) rows(float const *__restrict__ a, float const *__restrict__ b, int *__restrict__ ix, int const m, int const n, float *__restrict__ v)
{
  float acc_j;
  int acc_j_0;
  bool acc_j_1;

  for (int i = 0; i < n; ++i)
  {
    acc_j = INFINITY;
    acc_j_0 = -1;
    acc_j_1 = false;
    for (int j = 0; j < m; ++j)
      argred_argmin_step_float32_int32(acc_j, acc_j_0, acc_j_1, fabsf(a[m * i + j] - b[j]), j, true, &(acc_j), &(acc_j_0), &(acc_j_1));
    v[i] = acc_j;
    ix[i] = acc_j_0;
  }
}
