#define bIdx(N) ((int) blockIdx.N)
#define tIdx(N) ((int) threadIdx.N)
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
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

extern "C" __global__ void __launch_bounds__(32) rows(float const *__restrict__ a, float const *__restrict__ b, int *__restrict__ ix, int const m, int const n, float *__restrict__ v)
{
  float a_tile[2];
  int argmin_index_0;
  float argmin_value_0;
  float b_tile[2];
  bool best_found;
  int best_index;
  float best_value;
  int count;
  int cursor;
  long first;
  int first_row;
  int first_tile;
  int has_partner;
  int has_row;
  int has_vectors;
  int high;
  int i_0;
  int i_1;
  long inner;
  int is_leader;
  int item_0;
  int j_0;
  int j_start[2];
  int lane_ticket;
  float lane_value;
  int last;
  long length_0;
  int level_0;
  int low;
  int n_piece;
  int n_step;
  int n_turn;
  int offsets[2];
  int partner;
  int piece_length;
  long pieces;
  int remaining;
  long row;
  __shared__ bool shared_found[32];
  __shared__ int shared_index[32];
  __shared__ float shared_value[32];
  long steps;
  int stride;
  int ticket;
  long turns;
  float values[2];
  bool winner_found;
  int winner_index;
  float winner_value;
  bool wins;

  inner = (long) (((n < 0) ? 0 : n));
  item_0 = tIdx(x);
  high = item_0 >> 5;
  low = item_0 - high * 32;
  length_0 = (long) (((m < 0) ? 0 : m));
  pieces = (long) ((unsigned long) (length_0 + 1073741823) / 1073741824UL);
  piece_length = (int) ((long) ((unsigned long) (length_0 + ((pieces < 1) ? 1L : pieces) - 1) / (unsigned long) (((pieces < 1) ? 1L : pieces))));
  steps = (long) ((int) ((unsigned) (piece_length + 63) / 64U));
  turns = (long) ((unsigned long) (inner + 7) / 8UL);
  first_tile = bIdx(x);
  first_row = first_tile + high;
  n_turn = (int) (((bIdx(x) < inner) ? turns : 0L));
  #pragma unroll 1
  for (int turn = 0; turn < n_turn; ++turn)
  {
    row = (long) (first_row + turn * 8);
    best_value = INFINITY;
    best_index = -1;
    best_found = false;
    has_row = (int) (row < inner);
    if (has_row > 0)
    {
      i_0 = (int) (row);
      n_piece = (int) (pieces);
      #pragma unroll 1
      for (int piece = 0; piece < n_piece; ++piece)
      {
        first = (long) (piece * piece_length);
        count = (int) (((piece_length < length_0 - first) ? (long) (piece_length) : length_0 - first));
        has_vectors = (int) (low < count);
        if (has_vectors > 0)
        {
          cursor = low;
          stride = 32;
          last = count - 1;
          lane_value = INFINITY;
          lane_ticket = cursor;
          n_step = (int) (steps);
          #pragma unroll 1
          for (int step = 0; step < n_step; ++step)
          {
            #pragma unroll
            for (int u = 0; u <= 1; ++u)
            {
              offsets[u] = ((cursor < last) ? cursor : last);
              cursor = cursor + stride;
            }
            #pragma unroll
            for (int j_slot = 0; j_slot <= 1; ++j_slot)
              j_start[j_slot] = (int) (first + offsets[j_slot]);
            #pragma unroll
            for (int j_slot_0 = 0; j_slot_0 <= 1; ++j_slot_0)
              a_tile[j_slot_0] = a[m * i_0 + j_start[j_slot_0]];
            #pragma unroll
            for (int j_slot_1 = 0; j_slot_1 <= 1; ++j_slot_1)
              b_tile[j_slot_1] = b[j_start[j_slot_1]];
            #pragma unroll
            for (int j_slot_2 = 0; j_slot_2 <= 1; ++j_slot_2)
              values[j_slot_2] = fabsf(a_tile[j_slot_2] - b_tile[j_slot_2]);
            #pragma unroll
            for (int u_0 = 0; u_0 <= 1; ++u_0)
            {
              ticket = offsets[u_0];
              wins = lane_value == lane_value && !(values[u_0] >= lane_value);
              lane_value = (wins ? values[u_0] : lane_value);
              lane_ticket = (wins ? ticket : lane_ticket);
            }
          }
          j_0 = (int) (first + lane_ticket);
          winner_value = lane_value;
          winner_index = j_0;
          winner_found = true;
          argred_argmin_step_float32_int32(best_value, best_index, best_found, winner_value, winner_index, winner_found, &(best_value), &(best_index), &(best_found));
        }
      }
    }
    #pragma unroll 1
    for (int level = 0; level <= 4; ++level)
    {
      level_0 = level;
      remaining = 1 << (4 - level_0);
      shared_value[item_0] = best_value;
      shared_index[item_0] = best_index;
      shared_found[item_0] = best_found;
      has_partner = (int) (low < remaining);
      __syncthreads() /* for shared_found (keep_0 depends on set_shared_found) */;
      if (has_partner > 0)
      {
        partner = item_0 + remaining;
        argred_argmin_step_float32_int32(best_value, best_index, best_found, shared_value[partner], shared_index[partner], shared_found[partner], &(best_value), &(best_index), &(best_found));
      }
      __syncthreads() /* Barrier inserted due to meet */;
    }
    is_leader = (int) (row < inner && low < 1);
    if (is_leader > 0)
    {
      i_1 = (int) (row);
      argmin_value_0 = best_value;
      argmin_index_0 = best_index;
      v[i_1] = argmin_value_0;
      ix[i_1] = argmin_index_0;
    }
    __syncthreads() /* Barrier inserted due to meet_0 */;
  }
}
