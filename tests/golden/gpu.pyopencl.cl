#define lid(N) ((int) get_local_id(N))
#define gid(N) ((int) get_group_id(N))
#ifdef __has_warning
#if __has_warning("-Wpass-failed")
#pragma clang diagnostic ignored "-Wpass-failed"
#endif
#endif
#ifdef __has_warning
#if __has_warning("-Wpsabi")
#pragma clang diagnostic ignored "-Wpsabi"
#endif
#endif
#ifdef __NV_CL_C_VERSION
#define argred_keep_order() asm volatile("pmevent 0;")
#else
#define argred_keep_order()
#endif

static void argred_argmin_step_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found);
static void argred_argmin_step_float32_int32(float const best_value, int const best_index, char const best_found, float const new_value, int const new_index, char const new_found, float *__restrict__ out_value, int *__restrict__ out_index, char *__restrict__ out_found)
{
  char wins;

  wins = new_found && (!best_found || ((new_index > best_index) ? best_value == best_value && !(new_value >= best_value) : !(new_value == new_value) || best_value >= new_value));
  out_value[0] = (wins ? new_value : best_value);
  out_index[0] = (wins ? new_index : best_index);
  out_found[0] = wins || best_found;
}

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) rows_1(__global float const *__restrict__ a, __global float const *__restrict__ b, __global int *__restrict__ ix, int const m, int const n, __global float *__restrict__ v, __global char *__restrict__ partial_found, __global int *__restrict__ partial_index, __global float *__restrict__ partial_value)
{
  float4 a_kept[1];
  float4 a_kept_0[1];
  float4 a_tile[8];
  float4 a_tile_0[8];
  int address;
  int address_0;
  int argmin_index_0;
  float argmin_value_0;
  float4 b_tile[8];
  float4 b_tile_0[1];
  float4 b_tile_1[8];
  float4 b_tile_2[1];
  char best_found;
  int best_index;
  float best_value;
  int best_vector;
  int best_vector_0;
  int body;
  char candidate_found;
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
  int is_partial;
  int is_whole;
  int item_0;
  int j_0;
  int j_1;
  int j_2;
  int j_3;
  int j_start[8];
  int j_start_0[8];
  int lane_ticket;
  int lane_ticket_0;
  float lane_value;
  float lane_value_0;
  int last;
  int last_0;
  long length;
  long length_0;
  int level_0;
  int low;
  long most_parts;
  int n_edge_turn;
  int n_piece;
  int n_step;
  int n_step_0;
  int n_turn;
  int offset;
  int offsets[8];
  int offsets_0[8];
  int part;
  int part_groups;
  int partner;
  long parts;
  int parts_0;
  int piece_length;
  long pieces;
  int place[1];
  int place_0[1];
  int remaining;
  long room;
  long row;
  long row_bytes;
  long rows;
  long rows_per_turn;
  __local char shared_found[32];
  __local int shared_index[32];
  __local float shared_value[32];
  long slot;
  long start;
  long steps;
  int stride;
  int stride_0;
  int ticket;
  int ticket_0;
  int ticket_1;
  int ticket_2;
  int tile;
  long tiles;
  int to_align;
  int to_align_0;
  long to_even_out;
  long to_fill;
  float top;
  float top_0;
  long turns;
  float values[32];
  float values_0[4];
  float values_1[32];
  float values_2[4];
  int vectors;
  long wanted_parts;
  long waves;
  char winner_found;
  char winner_found_0;
  int winner_index;
  int winner_index_0;
  float winner_value;
  float winner_value_0;
  char wins;
  char wins_0;
  char wins_1;
  char wins_2;
  int worker;
  long worker_bytes;
  int workers;

  inner = (long) (((n < 0) ? 0 : n));
  length = (long) (((m < 0) ? 0 : m));
  row_bytes = length * 8;
  worker_bytes = row_bytes >> 5;
  tiles = ((inner < 1) ? 1L : inner);
  rows = ((inner < 1) ? 1L : inner);
  to_fill = (((long) (4UL / (ulong) (tiles)) < (long) ((ulong) (worker_bytes) / 256UL)) ? (long) (4UL / (ulong) (tiles)) : (long) ((ulong) (worker_bytes) / 256UL));
  most_parts = (((long) ((ulong) (worker_bytes) / 512UL) < (long) (262144UL / (ulong) (rows))) ? (long) ((ulong) (worker_bytes) / 512UL) : (long) (262144UL / (ulong) (rows)));
  to_even_out = (((long) (4UL / (ulong) (tiles)) < most_parts) ? (long) (4UL / (ulong) (tiles)) : most_parts);
  waves = (long) ((ulong) (to_even_out * tiles + 3) / 4UL);
  wanted_parts = ((262144 < ((inner < 1) ? inner : 1L) * row_bytes) ? ((16 < to_fill * tiles * 5) ? to_fill : ((to_fill * waves < to_even_out) ? to_even_out : to_fill)) : 1L);
  room = (long) (4UL / (ulong) (((inner < 1) ? 1L : inner)));
  parts = ((((wanted_parts < room) ? wanted_parts : room) < 1) ? 1L : ((wanted_parts < room) ? wanted_parts : room));
  parts_0 = (int) (parts);
  item_0 = lid(0);
  high = item_0 >> 5;
  low = item_0 - high * 32;
  workers = parts_0 * 32;
  part_groups = (int) (((1 < parts_0) ? inner : 4L));
  tile = (int) ((uint) (gid(0)) / (uint) (parts_0));
  part = gid(0) - tile * parts_0;
  worker = part * 32 + low;
  length_0 = (long) (((m < 0) ? 0 : m));
  pieces = (long) ((ulong) (length_0 + 1073741823) / 1073741824UL);
  piece_length = (int) ((long) ((ulong) (length_0 + ((pieces < 1) ? 1L : pieces) - 1) / (ulong) (((pieces < 1) ? 1L : pieces))));
  steps = (long) ((int) ((uint) ((int) ((uint) (piece_length) / 4U) + workers * 8 - 1) / (uint) (workers * 8)));
  turns = (long) ((ulong) (inner + ((part_groups < 1) ? 1 : part_groups) - 1) / (ulong) (((part_groups < 1) ? 1 : part_groups)));
  first_row = tile + high;
  rows_per_turn = (long) (part_groups);
  n_turn = (int) (((tile < inner) ? turns : 0L));
  __attribute__((opencl_unroll_hint(1)))
  for (int turn = 0; turn < n_turn; ++turn)
  {
    row = first_row + (long) (turn) * rows_per_turn;
    best_value = INFINITY;
    best_index = -1;
    best_found = false;
    has_row = (int) (row < inner);
    if (has_row > 0)
    {
      i_0 = (int) (row);
      n_piece = (int) (pieces);
      __attribute__((opencl_unroll_hint(1)))
      for (int piece = 0; piece < n_piece; ++piece)
      {
        first = (long) (piece * piece_length);
        count = (int) (((piece_length < length_0 - first) ? (long) (piece_length) : length_0 - first));
        j_0 = (int) (first);
        address = (int) ((uint) (size_t) (&(a[m * i_0 + j_0])));
        to_align = 4 - (address >> 2) & 3;
        address_0 = (int) ((uint) (size_t) (&(b[j_0])));
        to_align_0 = 4 - (address_0 >> 2) & 3;
        head = ((to_align < count) ? to_align : count);
        vectors = (int) ((uint) (count - head) / 4U);
        start = first + head;
        has_vectors = (int) (to_align_0 == to_align && (m & 3) == 0 && worker < vectors);
        if (has_vectors > 0)
        {
          cursor = worker;
          stride = workers;
          last = vectors - 1;
          lane_value = INFINITY;
          lane_ticket = cursor * 4;
          n_step = (int) (steps);
          __attribute__((opencl_unroll_hint(1)))
          for (int step = 0; step < n_step; ++step)
          {
            __attribute__((opencl_unroll_hint))
            for (int u = 0; u <= 7; ++u)
            {
              offsets[u] = ((cursor < last) ? cursor : last) * 4;
              cursor = cursor + stride;
            }
            __attribute__((opencl_unroll_hint))
            for (int j_slot = 0; j_slot <= 7; ++j_slot)
              j_start[j_slot] = (int) (start + offsets[j_slot]);
            __attribute__((opencl_unroll_hint))
            for (int j_slot_0 = 0; j_slot_0 <= 7; ++j_slot_0)
              a_tile[j_slot_0] = as_float4(*(__global uint4 const *) (&(a[m * i_0 + j_start[j_slot_0]])));
            argred_keep_order();
            __attribute__((opencl_unroll_hint))
            for (int j_slot_1 = 0; j_slot_1 <= 7; ++j_slot_1)
              b_tile[j_slot_1] = as_float4(*(__global uint4 const *) (&(b[j_start[j_slot_1]])));
            __attribute__((opencl_unroll_hint))
            for (int j_slot_2 = 0; j_slot_2 <= 7; ++j_slot_2)
            {
              values[4 * j_slot_2] = fabs(a_tile[j_slot_2].s0 - b_tile[j_slot_2].s0);
              values[1 + 4 * j_slot_2] = fabs(a_tile[j_slot_2].s1 - b_tile[j_slot_2].s1);
              values[2 + 4 * j_slot_2] = fabs(a_tile[j_slot_2].s2 - b_tile[j_slot_2].s2);
              values[3 + 4 * j_slot_2] = fabs(a_tile[j_slot_2].s3 - b_tile[j_slot_2].s3);
            }
            __attribute__((opencl_unroll_hint))
            for (int u_0 = 0; u_0 <= 7; ++u_0)
            {
              top = ((fabs(values[4 * u_0]) + fabs(values[1 + 4 * u_0]) + fabs(values[2 + 4 * u_0]) + fabs(values[3 + 4 * u_0]) == fabs(values[4 * u_0]) + fabs(values[1 + 4 * u_0]) + fabs(values[2 + 4 * u_0]) + fabs(values[3 + 4 * u_0])) ? fmin(fmin(fmin(values[4 * u_0], values[1 + 4 * u_0]), values[2 + 4 * u_0]), values[3 + 4 * u_0]) : fabs(values[4 * u_0]) + fabs(values[1 + 4 * u_0]) + fabs(values[2 + 4 * u_0]) + fabs(values[3 + 4 * u_0]));
              ticket = offsets[u_0];
              wins = lane_value == lane_value && !(top >= lane_value);
              lane_value = (wins ? top : lane_value);
              lane_ticket = (wins ? ticket : lane_ticket);
            }
            __attribute__((opencl_unroll_hint))
            for (int u_1 = 0; u_1 <= 7; ++u_1)
            {
              is_kept = (int) (offsets[u_1] == lane_ticket);
              if (is_kept > 0)
                a_kept[0] = a_tile[u_1];
            }
          }
          best_vector = lane_ticket;
          place[0] = (int) (start + best_vector);
          b_tile_0[0] = as_float4(*(__global uint4 const *) (&(b[place[0]])));
          values_0[0] = fabs(a_kept[0].s0 - b_tile_0[0].s0);
          values_0[1] = fabs(a_kept[0].s1 - b_tile_0[0].s1);
          values_0[2] = fabs(a_kept[0].s2 - b_tile_0[0].s2);
          values_0[3] = fabs(a_kept[0].s3 - b_tile_0[0].s3);
          lane_value = values_0[0];
          lane_ticket = best_vector;
          __attribute__((opencl_unroll_hint))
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
        has_vectors_0 = (int) (!(to_align_0 == to_align && (m & 3) == 0) && worker < vectors);
        if (has_vectors_0 > 0)
        {
          cursor_0 = worker;
          stride_0 = workers;
          last_0 = vectors - 1;
          lane_value_0 = INFINITY;
          lane_ticket_0 = cursor_0 * 4;
          n_step_0 = (int) (steps);
          __attribute__((opencl_unroll_hint(1)))
          for (int step_0 = 0; step_0 < n_step_0; ++step_0)
          {
            __attribute__((opencl_unroll_hint))
            for (int u_2 = 0; u_2 <= 7; ++u_2)
            {
              offsets_0[u_2] = ((cursor_0 < last_0) ? cursor_0 : last_0) * 4;
              cursor_0 = cursor_0 + stride_0;
            }
            __attribute__((opencl_unroll_hint))
            for (int j_slot_3 = 0; j_slot_3 <= 7; ++j_slot_3)
              j_start_0[j_slot_3] = (int) (start + offsets_0[j_slot_3]);
            __attribute__((opencl_unroll_hint))
            for (int j_slot_4 = 0; j_slot_4 <= 7; ++j_slot_4)
              a_tile_0[j_slot_4] = as_float4(*(__global uint4 const *) (&(a[m * i_0 + j_start_0[j_slot_4]])));
            argred_keep_order();
            __attribute__((opencl_unroll_hint))
            for (int j_slot_5 = 0; j_slot_5 <= 7; ++j_slot_5)
            {
              b_tile_1[j_slot_5].s0 = b[j_start_0[j_slot_5]];
              b_tile_1[j_slot_5].s1 = b[j_start_0[j_slot_5] + 1];
              b_tile_1[j_slot_5].s2 = b[j_start_0[j_slot_5] + 2];
              b_tile_1[j_slot_5].s3 = b[j_start_0[j_slot_5] + 3];
            }
            __attribute__((opencl_unroll_hint))
            for (int j_slot_6 = 0; j_slot_6 <= 7; ++j_slot_6)
            {
              values_1[4 * j_slot_6] = fabs(a_tile_0[j_slot_6].s0 - b_tile_1[j_slot_6].s0);
              values_1[1 + 4 * j_slot_6] = fabs(a_tile_0[j_slot_6].s1 - b_tile_1[j_slot_6].s1);
              values_1[2 + 4 * j_slot_6] = fabs(a_tile_0[j_slot_6].s2 - b_tile_1[j_slot_6].s2);
              values_1[3 + 4 * j_slot_6] = fabs(a_tile_0[j_slot_6].s3 - b_tile_1[j_slot_6].s3);
            }
            __attribute__((opencl_unroll_hint))
            for (int u_3 = 0; u_3 <= 7; ++u_3)
            {
              top_0 = ((fabs(values_1[4 * u_3]) + fabs(values_1[1 + 4 * u_3]) + fabs(values_1[2 + 4 * u_3]) + fabs(values_1[3 + 4 * u_3]) == fabs(values_1[4 * u_3]) + fabs(values_1[1 + 4 * u_3]) + fabs(values_1[2 + 4 * u_3]) + fabs(values_1[3 + 4 * u_3])) ? fmin(fmin(fmin(values_1[4 * u_3], values_1[1 + 4 * u_3]), values_1[2 + 4 * u_3]), values_1[3 + 4 * u_3]) : fabs(values_1[4 * u_3]) + fabs(values_1[1 + 4 * u_3]) + fabs(values_1[2 + 4 * u_3]) + fabs(values_1[3 + 4 * u_3]));
              ticket_1 = offsets_0[u_3];
              wins_1 = lane_value_0 == lane_value_0 && !(top_0 >= lane_value_0);
              lane_value_0 = (wins_1 ? top_0 : lane_value_0);
              lane_ticket_0 = (wins_1 ? ticket_1 : lane_ticket_0);
            }
            __attribute__((opencl_unroll_hint))
            for (int u_4 = 0; u_4 <= 7; ++u_4)
            {
              is_kept_0 = (int) (offsets_0[u_4] == lane_ticket_0);
              if (is_kept_0 > 0)
                a_kept_0[0] = a_tile_0[u_4];
            }
          }
          best_vector_0 = lane_ticket_0;
          place_0[0] = (int) (start + best_vector_0);
          b_tile_2[0].s0 = b[place_0[0]];
          b_tile_2[0].s1 = b[place_0[0] + 1];
          b_tile_2[0].s2 = b[place_0[0] + 2];
          b_tile_2[0].s3 = b[place_0[0] + 3];
          values_2[0] = fabs(a_kept_0[0].s0 - b_tile_2[0].s0);
          values_2[1] = fabs(a_kept_0[0].s1 - b_tile_2[0].s1);
          values_2[2] = fabs(a_kept_0[0].s2 - b_tile_2[0].s2);
          values_2[3] = fabs(a_kept_0[0].s3 - b_tile_2[0].s3);
          lane_value_0 = values_2[0];
          lane_ticket_0 = best_vector_0;
          __attribute__((opencl_unroll_hint))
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
        has_edge = (int) (worker < edges);
        if (has_edge > 0)
        {
          n_edge_turn = (int) ((uint) (edges - worker + workers - 1) / (uint) (workers));
          __attribute__((opencl_unroll_hint(1)))
          for (int edge_turn = 0; edge_turn < n_edge_turn; ++edge_turn)
          {
            edge = worker + edge_turn * workers;
            offset = edge + ((edge < head) ? 0 : body);
            j_3 = (int) (first + offset);
            candidate_value = fabs(a[m * i_0 + j_3] - b[j_3]);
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
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
    __attribute__((opencl_unroll_hint(1)))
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
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
    }
    is_leader = (int) (row < inner && low < 1);
    if (is_leader > 0)
    {
      is_partial = (int) (1 < parts_0);
      if (is_partial > 0)
      {
        slot = row * parts_0 + part;
        partial_value[slot] = best_value;
        partial_index[slot] = best_index;
        partial_found[slot] = best_found;
      }
      is_whole = (int) (parts_0 < 2);
      if (is_whole > 0)
      {
        i_1 = (int) (row);
        argmin_value_0 = best_value;
        argmin_index_0 = best_index;
        v[i_1] = argmin_value_0;
        ix[i_1] = argmin_index_0;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
  }
}

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) rows_2(__global int *__restrict__ ix, int const m, int const n, __global float *__restrict__ v, __global char const *__restrict__ partial_found, __global int const *__restrict__ partial_index, __global float const *__restrict__ partial_value)
{
  int argmin_index_1;
  float argmin_value_1;
  char best_found_0;
  int best_index_0;
  float best_value_0;
  int has_partner_0;
  int has_row_0;
  int high_0;
  int i_2;
  long inner_0;
  int is_leader_0;
  int item_2;
  long length_1;
  int level_2;
  int low_0;
  long most_parts_0;
  int n_level;
  int n_turn_0;
  int n_turn_1;
  long pairs;
  int part_0;
  int partner_0;
  long parts_1;
  int parts_2;
  int remaining_0;
  long room_0;
  long row_0;
  int row_bits;
  long row_bytes_0;
  long rows_0;
  long rows_per_turn_0;
  __local char shared_found_0[32];
  __local int shared_index_0[32];
  __local float shared_value_0[32];
  int team_bits;
  long tiles_0;
  long tiles_1;
  long to_even_out_0;
  long to_fill_0;
  long wanted_parts_0;
  long waves_0;
  long worker_bytes_0;
  int workers_0;

  inner_0 = (long) (((n < 0) ? 0 : n));
  length_1 = (long) (((m < 0) ? 0 : m));
  row_bytes_0 = length_1 * 8;
  worker_bytes_0 = row_bytes_0 >> 5;
  tiles_0 = ((inner_0 < 1) ? 1L : inner_0);
  rows_0 = ((inner_0 < 1) ? 1L : inner_0);
  to_fill_0 = (((long) (4UL / (ulong) (tiles_0)) < (long) ((ulong) (worker_bytes_0) / 256UL)) ? (long) (4UL / (ulong) (tiles_0)) : (long) ((ulong) (worker_bytes_0) / 256UL));
  most_parts_0 = (((long) ((ulong) (worker_bytes_0) / 512UL) < (long) (262144UL / (ulong) (rows_0))) ? (long) ((ulong) (worker_bytes_0) / 512UL) : (long) (262144UL / (ulong) (rows_0)));
  to_even_out_0 = (((long) (4UL / (ulong) (tiles_0)) < most_parts_0) ? (long) (4UL / (ulong) (tiles_0)) : most_parts_0);
  waves_0 = (long) ((ulong) (to_even_out_0 * tiles_0 + 3) / 4UL);
  wanted_parts_0 = ((262144 < ((inner_0 < 1) ? inner_0 : 1L) * row_bytes_0) ? ((16 < to_fill_0 * tiles_0 * 5) ? to_fill_0 : ((to_fill_0 * waves_0 < to_even_out_0) ? to_even_out_0 : to_fill_0)) : 1L);
  room_0 = (long) (4UL / (ulong) (((inner_0 < 1) ? 1L : inner_0)));
  parts_1 = ((((wanted_parts_0 < room_0) ? wanted_parts_0 : room_0) < 1) ? 1L : ((wanted_parts_0 < room_0) ? wanted_parts_0 : room_0));
  parts_2 = (int) (parts_1);
  pairs = (long) ((ulong) (parts_2) / 2UL);
  team_bits = ((1 < pairs) ? 1 : 0) + ((2 < pairs) ? 1 : 0) + ((4 < pairs) ? 1 : 0) + ((8 < pairs) ? 1 : 0) + ((16 < pairs) ? 1 : 0);
  item_2 = lid(0);
  row_bits = 5 - team_bits;
  high_0 = item_2 >> team_bits;
  low_0 = item_2 - (high_0 << team_bits);
  workers_0 = 1 << team_bits;
  tiles_1 = (inner_0 + (1 << row_bits) - 1) >> row_bits;
  rows_per_turn_0 = (long) (1 << row_bits);
  n_turn_0 = (int) (((1 < parts_2 && 0 < tiles_1) ? tiles_1 : 0L));
  __attribute__((opencl_unroll_hint(1)))
  for (int turn_0 = 0; turn_0 < n_turn_0; ++turn_0)
  {
    row_0 = high_0 + (long) (turn_0) * rows_per_turn_0;
    best_value_0 = INFINITY;
    best_index_0 = -1;
    best_found_0 = false;
    has_row_0 = (int) (row_0 < inner_0);
    if (has_row_0 > 0)
    {
      n_turn_1 = (int) ((uint) (parts_2 + workers_0 - 1) / (uint) (workers_0));
      __attribute__((opencl_unroll_hint(4)))
      for (int turn_1 = 0; turn_1 < n_turn_1; ++turn_1)
      {
        part_0 = ((low_0 + turn_1 * workers_0 < parts_2 - 1) ? low_0 + turn_1 * workers_0 : parts_2 - 1);
        argred_argmin_step_float32_int32(best_value_0, best_index_0, best_found_0, partial_value[row_0 * parts_2 + part_0], partial_index[row_0 * parts_2 + part_0], partial_found[row_0 * parts_2 + part_0], &(best_value_0), &(best_index_0), &(best_found_0));
      }
    }
    shared_value_0[item_2] = best_value_0;
    shared_index_0[item_2] = best_index_0;
    shared_found_0[item_2] = best_found_0;
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
    n_level = team_bits;
    __attribute__((opencl_unroll_hint(1)))
    for (int level_1 = 0; level_1 < n_level; ++level_1)
    {
      level_2 = level_1;
      remaining_0 = 1 << (team_bits - 1 - level_2);
      has_partner_0 = (int) (low_0 < remaining_0);
      if (has_partner_0 > 0)
      {
        partner_0 = item_2 + remaining_0;
        argred_argmin_step_float32_int32(best_value_0, best_index_0, best_found_0, shared_value_0[partner_0], shared_index_0[partner_0], shared_found_0[partner_0], &(best_value_0), &(best_index_0), &(best_found_0));
        shared_value_0[item_2] = best_value_0;
        shared_index_0[item_2] = best_index_0;
        shared_found_0[item_2] = best_found_0;
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
    }
    is_leader_0 = (int) (row_0 < inner_0 && low_0 < 1);
    if (is_leader_0 > 0)
    {
      i_2 = (int) (row_0);
      argmin_value_1 = best_value_0;
      argmin_index_1 = best_index_0;
      v[i_2] = argmin_value_1;
      ix[i_2] = argmin_index_1;
    }
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_4 */;
  }
}
