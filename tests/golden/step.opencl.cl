#define lid(N) ((int) get_local_id(N))
#define gid(N) ((int) get_group_id(N))

static void argred_argmin_step_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found);
static void argred_argmin_step_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found)
{
  char wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value >= best_value) : !(new_value == new_value) || best_value >= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) rows(__global float const *__restrict__ a, __global float const *__restrict__ b, __global int *__restrict__ ix, int const m, int const n, __global float *__restrict__ v)
{
  float acc_j;
  int acc_j_0;
  char acc_j_1;

  for (int i = 0; i < n; ++i)
  {
    acc_j = INFINITY;
    acc_j_0 = -1;
    acc_j_1 = false;
    for (int j = 0; j < m; ++j)
      argred_argmin_step_float32_int32(acc_j, acc_j_0, acc_j_1, fabs(a[m * i + j] - b[j]), j, true, &(acc_j), &(acc_j_0), &(acc_j_1));
    v[i] = acc_j;
    ix[i] = acc_j_0;
  }
}
