#define bIdx(N) ((int) blockIdx.N)
#define tIdx(N) ((int) threadIdx.N)
#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
#ifdef __CUDA_ARCH__
#define argred_keep_order() asm volatile("pmevent 0;")
#else
#define argred_keep_order()
#endif
template <class T> static __device__ float4 argred_load_aligned_float32x4(T const *at) { uint4 bits = *(uint4 const *) at; T run[4]; memcpy(run, &bits, sizeof run); return {run[0], run[1], run[2], run[3]}; }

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
  float4 a_kept[1];
  float4 a_kept_0[1];
  float4 a_tile[4];
  float4 a_tile_0[4];
  int address;
  int address_0;
  int argmin_index_0;
  float argmin_value_0;
  float4 b_tile[4];
  float4 b_tile_0[1];
  float4 b_tile_1[4];
  float4 b_tile_2[1];
  bool best_found;
  int best_index;
  float best_value;
  int best_vector;
  int best_vector_0;
  int body;
  bool candidate_found;
  int candidate_index;
  float candidate_value;
  int count;
  int cursor;
  int cursor_0;
  int edge;
  int edges;
  long first;
  int first_row;
  int has_edge;
  int has_partner;
  int has_row;
  int has_vectors;
  int has_vectors_0;
  int head;
  int high;
  int i_0;
  int i_1;
  long inner;
  int is_kept;
  int is_kept_0;
  int is_leader;
  int item_0;
  int j_0;
  int j_1;
  int j_2;
  int j_3;
  int j_start[4];
  int j_start_0[4];
  int lane_ticket;
  int lane_ticket_0;
  float lane_value;
  float lane_value_0;
  int last;
  int last_0;
  long length_0;
  int level_0;
  int low;
  int n_edge_turn;
  int n_piece;
  int n_step;
  int n_step_0;
  int n_turn;
  int offset;
  int offsets[4];
  int offsets_0[4];
  int partner;
  int piece_length;
  long pieces;
  int place[1];
  int place_0[1];
  int remaining;
  long row;
  __shared__ bool shared_found[32];
  __shared__ int shared_index[32];
  __shared__ float shared_value[32];
  long start;
  long steps;
  int stride;
  int stride_0;
  int ticket;
  int ticket_0;
  int ticket_1;
  int ticket_2;
  int tile;
  int to_align;
  int to_align_0;
  float top;
  float top_0;
  long turns;
  float values[16];
  float values_0[4];
  float values_1[16];
  float values_2[4];
  int vectors;
  bool winner_found;
  bool winner_found_0;
  int winner_index;
  int winner_index_0;
  float winner_value;
  float winner_value_0;
  bool wins;
  bool wins_0;
  bool wins_1;
  bool wins_2;

  inner = (long) (((n < 0) ? 0 : n));
  item_0 = tIdx(x);
  high = item_0 >> 5;
  low = item_0 - high * 32;
  tile = bIdx(x);
  length_0 = (long) (((m < 0) ? 0 : m));
  pieces = (long) ((unsigned long) (length_0 + 1073741823) / 1073741824UL);
  piece_length = (int) ((long) ((unsigned long) (length_0 + ((pieces < 1) ? 1L : pieces) - 1) / (unsigned long) (((pieces < 1) ? 1L : pieces))));
  steps = (long) ((int) ((unsigned) ((int) ((unsigned) (piece_length) / 4U) + 127) / 128U));
  turns = (long) ((unsigned long) (inner + 7) / 8UL);
  first_row = tile + high;
  n_turn = (int) (((tile < inner) ? turns : 0L));
  #pragma unroll 1
  for (int turn = 0; turn < n_turn; ++turn)
  {
    row = first_row + (long) (turn) * 8;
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
        j_0 = (int) (first);
        address = (int) ((unsigned) (size_t) (&(a[m * i_0 + j_0])));
        to_align = 4 - (address >> 2) & 3;
        address_0 = (int) ((unsigned) (size_t) (&(b[j_0])));
        to_align_0 = 4 - (address_0 >> 2) & 3;
        head = ((to_align < count) ? to_align : count);
        vectors = (int) ((unsigned) (count - head) / 4U);
        start = first + head;
        has_vectors = (int) (to_align_0 == to_align && (m & 3) == 0 && low < vectors);
        if (has_vectors > 0)
        {
          cursor = low;
          stride = 32;
          last = vectors - 1;
          lane_value = INFINITY;
          lane_ticket = cursor * 4;
          n_step = (int) (steps);
          #pragma unroll 1
          for (int step = 0; step < n_step; ++step)
          {
            #pragma unroll
            for (int u = 0; u <= 3; ++u)
            {
              offsets[u] = ((cursor < last) ? cursor : last) * 4;
              cursor = cursor + stride;
            }
            #pragma unroll
            for (int j_slot = 0; j_slot <= 3; ++j_slot)
              j_start[j_slot] = (int) (start + offsets[j_slot]);
            #pragma unroll
            for (int j_slot_0 = 0; j_slot_0 <= 3; ++j_slot_0)
              a_tile[j_slot_0] = argred_load_aligned_float32x4(&(a[m * i_0 + j_start[j_slot_0]]));
            argred_keep_order();
            #pragma unroll
            for (int j_slot_1 = 0; j_slot_1 <= 3; ++j_slot_1)
              b_tile[j_slot_1] = argred_load_aligned_float32x4(&(b[j_start[j_slot_1]]));
            #pragma unroll
            for (int j_slot_2 = 0; j_slot_2 <= 3; ++j_slot_2)
            {
              values[4 * j_slot_2] = fabsf(a_tile[j_slot_2].x - b_tile[j_slot_2].x);
              values[1 + 4 * j_slot_2] = fabsf(a_tile[j_slot_2].y - b_tile[j_slot_2].y);
              values[2 + 4 * j_slot_2] = fabsf(a_tile[j_slot_2].z - b_tile[j_slot_2].z);
              values[3 + 4 * j_slot_2] = fabsf(a_tile[j_slot_2].w - b_tile[j_slot_2].w);
            }
            #pragma unroll
            for (int u_0 = 0; u_0 <= 3; ++u_0)
            {
              top = ((fabsf(values[4 * u_0]) + fabsf(values[1 + 4 * u_0]) + fabsf(values[2 + 4 * u_0]) + fabsf(values[3 + 4 * u_0]) == fabsf(values[4 * u_0]) + fabsf(values[1 + 4 * u_0]) + fabsf(values[2 + 4 * u_0]) + fabsf(values[3 + 4 * u_0])) ? fminf(fminf(fminf(values[4 * u_0], values[1 + 4 * u_0]), values[2 + 4 * u_0]), values[3 + 4 * u_0]) : fabsf(values[4 * u_0]) + fabsf(values[1 + 4 * u_0]) + fabsf(values[2 + 4 * u_0]) + fabsf(values[3 + 4 * u_0]));
              ticket = offsets[u_0];
              wins = lane_value == lane_value && !(top >= lane_value);
              lane_value = (wins ? top : lane_value);
              lane_ticket = (wins ? ticket : lane_ticket);
            }
            #pragma unroll
            for (int u_1 = 0; u_1 <= 3; ++u_1)
            {
              is_kept = (int) (offsets[u_1] == lane_ticket);
              if (is_kept > 0)
                a_kept[0] = a_tile[u_1];
            }
          }
          best_vector = lane_ticket;
          place[0] = (int) (start + best_vector);
          b_tile_0[0] = argred_load_aligned_float32x4(&(b[place[0]]));
          values_0[0] = fabsf(a_kept[0].x - b_tile_0[0].x);
          values_0[1] = fabsf(a_kept[0].y - b_tile_0[0].y);
          values_0[2] = fabsf(a_kept[0].z - b_tile_0[0].z);
          values_0[3] = fabsf(a_kept[0].w - b_tile_0[0].w);
          lane_value = values_0[0];
          lane_ticket = best_vector;
          #pragma unroll
          for (int element = 0; element <= 2; ++element)
          {
            ticket_0 = best_vector + element + 1;
            wins_0 = lane_value == lane_value && !(values_0[1 + element] >= lane_value);
            lane_value = (wins_0 ? values_0[1 + element] : lane_value);
            lane_ticket = (wins_0 ? ticket_0 : lane_ticket);
          }
          j_1 = (int) (start + lane_ticket);
          winner_value = lane_value;
          winner_index = j_1;
          winner_found = true;
          argred_argmin_step_float32_int32(best_value, best_index, best_found, winner_value, winner_index, winner_found, &(best_value), &(best_index), &(best_found));
        }
        has_vectors_0 = (int) (!(to_align_0 == to_align && (m & 3) == 0) && low < vectors);
        if (has_vectors_0 > 0)
        {
          cursor_0 = low;
          stride_0 = 32;
          last_0 = vectors - 1;
          lane_value_0 = INFINITY;
          lane_ticket_0 = cursor_0 * 4;
          n_step_0 = (int) (steps);
          #pragma unroll 1
          for (int step_0 = 0; step_0 < n_step_0; ++step_0)
          {
            #pragma unroll
            for (int u_2 = 0; u_2 <= 3; ++u_2)
            {
              offsets_0[u_2] = ((cursor_0 < last_0) ? cursor_0 : last_0) * 4;
              cursor_0 = cursor_0 + stride_0;
            }
            #pragma unroll
            for (int j_slot_3 = 0; j_slot_3 <= 3; ++j_slot_3)
              j_start_0[j_slot_3] = (int) (start + offsets_0[j_slot_3]);
            #pragma unroll
            for (int j_slot_4 = 0; j_slot_4 <= 3; ++j_slot_4)
              a_tile_0[j_slot_4] = argred_load_aligned_float32x4(&(a[m * i_0 + j_start_0[j_slot_4]]));
            argred_keep_order();
            #pragma unroll
            for (int j_slot_5 = 0; j_slot_5 <= 3; ++j_slot_5)
            {
              b_tile_1[j_slot_5].x = b[j_start_0[j_slot_5]];
              b_tile_1[j_slot_5].y = b[j_start_0[j_slot_5] + 1];
              b_tile_1[j_slot_5].z = b[j_start_0[j_slot_5] + 2];
              b_tile_1[j_slot_5].w = b[j_start_0[j_slot_5] + 3];
            }
            #pragma unroll
            for (int j_slot_6 = 0; j_slot_6 <= 3; ++j_slot_6)
            {
              values_1[4 * j_slot_6] = fabsf(a_tile_0[j_slot_6].x - b_tile_1[j_slot_6].x);
              values_1[1 + 4 * j_slot_6] = fabsf(a_tile_0[j_slot_6].y - b_tile_1[j_slot_6].y);
              values_1[2 + 4 * j_slot_6] = fabsf(a_tile_0[j_slot_6].z - b_tile_1[j_slot_6].z);
              values_1[3 + 4 * j_slot_6] = fabsf(a_tile_0[j_slot_6].w - b_tile_1[j_slot_6].w);
            }
            #pragma unroll
            for (int u_3 = 0; u_3 <= 3; ++u_3)
            {
              top_0 = ((fabsf(values_1[4 * u_3]) + fabsf(values_1[1 + 4 * u_3]) + fabsf(values_1[2 + 4 * u_3]) + fabsf(values_1[3 + 4 * u_3]) == fabsf(values_1[4 * u_3]) + fabsf(values_1[1 + 4 * u_3]) + fabsf(values_1[2 + 4 * u_3]) + fabsf(values_1[3 + 4 * u_3])) ? fminf(fminf(fminf(values_1[4 * u_3], values_1[1 + 4 * u_3]), values_1[2 + 4 * u_3]), values_1[3 + 4 * u_3]) : fabsf(values_1[4 * u_3]) + fabsf(values_1[1 + 4 * u_3]) + fabsf(values_1[2 + 4 * u_3]) + fabsf(values_1[3 + 4 * u_3]));
              ticket_1 = offsets_0[u_3];
              wins_1 = lane_value_0 == lane_value_0 && !(top_0 >= lane_value_0);
              lane_value_0 = (wins_1 ? top_0 : lane_value_0);
              lane_ticket_0 = (wins_1 ? ticket_1 : lane_ticket_0);
            }
            #pragma unroll
            for (int u_4 = 0; u_4 <= 3; ++u_4)
            {
              is_kept_0 = (int) (offsets_0[u_4] == lane_ticket_0);
              if (is_kept_0 > 0)
                a_kept_0[0] = a_tile_0[u_4];
            }
          }
          best_vector_0 = lane_ticket_0;
          place_0[0] = (int) (start + best_vector_0);
          b_tile_2[0].x = b[place_0[0]];
          b_tile_2[0].y = b[place_0[0] + 1];
          b_tile_2[0].z = b[place_0[0] + 2];
          b_tile_2[0].w = b[place_0[0] + 3];
          values_2[0] = fabsf(a_kept_0[0].x - b_tile_2[0].x);
          values_2[1] = fabsf(a_kept_0[0].y - b_tile_2[0].y);
          values_2[2] = fabsf(a_kept_0[0].z - b_tile_2[0].z);
          values_2[3] = fabsf(a_kept_0[0].w - b_tile_2[0].w);
          lane_value_0 = values_2[0];
          lane_ticket_0 = best_vector_0;
          #pragma unroll
          for (int element_0 = 0; element_0 <= 2; ++element_0)
          {
            ticket_2 = best_vector_0 + element_0 + 1;
            wins_2 = lane_value_0 == lane_value_0 && !(values_2[1 + element_0] >= lane_value_0);
            lane_value_0 = (wins_2 ? values_2[1 + element_0] : lane_value_0);
            lane_ticket_0 = (wins_2 ? ticket_2 : lane_ticket_0);
          }
          j_2 = (int) (start + lane_ticket_0);
          winner_value_0 = lane_value_0;
          winner_index_0 = j_2;
          winner_found_0 = true;
          argred_argmin_step_float32_int32(best_value, best_index, best_found, winner_value_0, winner_index_0, winner_found_0, &(best_value), &(best_index), &(best_found));
        }
        body = vectors * 4;
        edges = count - body;
        has_edge = (int) (low < edges);
        if (has_edge > 0)
        {
          n_edge_turn = (int) ((unsigned) (edges - low + 31) / 32U);
          #pragma unroll 1
          for (int edge_turn = 0; edge_turn < n_edge_turn; ++edge_turn)
          {
            edge = low + edge_turn * 32;
            offset = edge + ((edge < head) ? 0 : body);
            j_3 = (int) (first + offset);
            candidate_value = fabsf(a[m * i_0 + j_3] - b[j_3]);
            candidate_index = j_3;
            candidate_found = true;
            argred_argmin_step_float32_int32(best_value, best_index, best_found, candidate_value, candidate_index, candidate_found, &(best_value), &(best_index), &(best_found));
          }
        }
      }
    }
    shared_value[item_0] = best_value;
    shared_index[item_0] = best_index;
    shared_found[item_0] = best_found;
    __syncthreads() /* Barrier inserted due to meet */;
    #pragma unroll 1
    for (int level = 0; level <= 4; ++level)
    {
      level_0 = level;
      remaining = 1 << (4 - level_0);
      has_partner = (int) (low < remaining);
      if (has_partner > 0)
      {
        partner = item_0 + remaining;
        argred_argmin_step_float32_int32(best_value, best_index, best_found, shared_value[partner], shared_index[partner], shared_found[partner], &(best_value), &(best_index), &(best_found));
        shared_value[item_0] = best_value;
        shared_index[item_0] = best_index;
        shared_found[item_0] = best_found;
      }
      __syncthreads() /* Barrier inserted due to meet_0 */;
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
    __syncthreads() /* Barrier inserted due to meet_1 */;
  }
}
