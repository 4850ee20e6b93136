#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <math.h>

static void argred_argmin(float const *__restrict__ a, float const *__restrict__ b, int32_t const arg_m, float *__restrict__ out_value, int32_t *__restrict__ out_index);
static void argred_argmin(float const *__restrict__ a, float const *__restrict__ b, int32_t const arg_m, float *__restrict__ out_value, int32_t *__restrict__ out_index)
{
  bool best_found;
  int32_t best_index;
  float best_value;
  float candidate;
  bool wins;

  best_value = INFINITY;
  best_index = -1;
  best_found = false;
  for (int32_t j = 0; j < arg_m; ++j)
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

void rows(float const *__restrict__ a, float const *__restrict__ b, int32_t *__restrict__ ix, int32_t const m, int32_t const n, float *__restrict__ v)
{
  int32_t argmin_index;
  float argmin_value;

  for (int32_t i = 0; i < n; ++i)
  {
    argred_argmin(&(a[m * i]), &(b[0]), m, &(argmin_value), &(argmin_index));
    v[i] = argmin_value;
    ix[i] = argmin_index;
  }
}
