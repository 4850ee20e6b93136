#define lid(N) ((int) get_local_id(N))
#define gid(N) ((int) get_group_id(N))

static void argred_argmin(__global float const *__restrict__ a, __global float const *__restrict__ b, int const arg_m, float *__restrict__ out_value, int *__restrict__ out_index);
static void argred_argmin(__global float const *__restrict__ a, __global float const *__restrict__ b, int const arg_m, float *__restrict__ out_value, int *__restrict__ out_index)
{
  char best_found;
  int best_index;
  float best_value;
  float candidate;
  char wins;

  best_value = INFINITY;
  best_index = -1;
  best_found = false;
  for (int j = 0; j < arg_m; ++j)
  {
    candidate = fabs(a[j] - b[j]);
    wins = !best_found || (best_value == best_value && !(candidate >= best_value));
    best_value = (wins ? candidate : best_value);
    best_index = (wins ? j : best_index);
    best_found = wins || best_found;
  }
  out_value[0] = best_value;
  out_index[0] = best_index;
}

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) rows(__global float const *__restrict__ a, __global float const *__restrict__ b, __global int *__restrict__ ix, int const m, int const n, __global float *__restrict__ v)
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
