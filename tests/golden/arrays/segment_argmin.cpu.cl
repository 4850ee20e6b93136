// Program 1 of 1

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
#if defined(__x86_64__) || defined(__aarch64__)
#define argred_prefetch(place) (__builtin_prefetch((void const *) (size_t) (place)), 0)
#else
#define argred_prefetch(place) 0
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

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) segments_argmin_float32(long const tile_length, long const parts, long const n_offsets, __global long *__restrict__ scratch, int const probes, __global long const *__restrict__ offsets, long const offsets_start, long const offsets_stride0)
{
  long edge;
  long high;
  char is_before;
  int is_edge;
  int is_open;
  long low;
  long middle;
  int n_probe;
  long offset;
  long tile;

  tile = (long) (gid(0));
  is_edge = (int) (tile < parts + 1);
  if (is_edge > 0)
  {
    edge = tile * tile_length;
    low = ((tile < parts) ? 0L : n_offsets);
    high = ((0 < tile) ? n_offsets : 0L);
    n_probe = probes;
    __attribute__((opencl_unroll_hint(1)))
    for (int probe = 0; probe < n_probe; ++probe)
    {
      is_open = (int) (low < high);
      if (is_open > 0)
      {
        middle = low + ((high - low) >> 1);
        offset = offsets[offsets_start + middle * offsets_stride0];
        is_before = offset < edge + 1;
        low = (is_before ? middle + 1 : low);
        high = (is_before ? high : middle);
      }
    }
    scratch[1 + tile] = low;
    if (tile < 1)
      scratch[0] = 0L;
  }
}

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) segments_argmin_float32_0(__global float const *__restrict__ a, long const length, long const tile_length, long const parts, long const n_offsets, __global long *__restrict__ index, __global long *__restrict__ scratch, __global long const *__restrict__ offsets, long const offsets_start, long const offsets_stride0, long const a_start)
{
  float16 a_tile[1];
  float16 a_tile_0[1];
  float16 a_tile_1[1];
  long base;
  char best_found;
  int best_index;
  float best_value;
  char candidate_found;
  int candidate_index;
  float candidate_value;
  long count;
  long count_0;
  long count_1;
  int done;
  int ends_here;
  float16 even;
  int16 even_0;
  int final;
  long first;
  int16 fold_offset;
  float16 fold_value;
  float16 folded;
  int16 folded_0;
  float8 folded_1;
  int8 folded_2;
  float4 folded_3;
  int4 folded_4;
  float2 folded_5;
  int2 folded_6;
  float folded_7;
  int folded_8;
  long from;
  int has_vectors;
  float8 high_0;
  int8 high_1;
  float4 high_2;
  int4 high_3;
  float2 high_4;
  int2 high_5;
  float high_6;
  int high_7;
  uint hint;
  uint hint_0;
  char is_done[16];
  int is_full;
  int is_leftover;
  int is_leftover_0;
  int is_open_0;
  int is_segment;
  char is_short;
  int is_short_0;
  char is_sound;
  int j_0;
  int j_1;
  int j_start[1];
  int j_start_0[1];
  int j_start_1[1];
  int16 lane_number;
  int16 lane_number_0;
  int16 lane_ticket[32];
  int16 lane_ticket_0;
  float16 lane_value[32];
  float16 lane_value_0;
  int last;
  long last_0;
  int last_1;
  int16 last_start;
  float8 low_0;
  int8 low_1;
  float4 low_2;
  int4 low_3;
  float2 low_4;
  int2 low_5;
  float low_6;
  int low_7;
  int n_batch;
  int n_block;
  int n_k;
  int n_offset;
  int n_step;
  int n_step_0;
  int next;
  int16 no;
  int16 no_0;
  int16 no_1;
  int8 no_2;
  int4 no_3;
  int2 no_4;
  long number;
  long number_0;
  float16 odd;
  int16 odd_0;
  long offset_0;
  long offset_1;
  int offset_2;
  long offset_3;
  long offset_4;
  long offset_5;
  long offsets_before;
  long offsets_before_0;
  long start;
  long starts[16];
  int starts_empty;
  long steps;
  long stop;
  int ticket;
  int ticket_0;
  int16 tickets;
  int16 tickets_0;
  long to;
  char winner_found;
  int winner_index;
  float winner_value;
  int16 wins;
  int16 wins_0;
  int16 wins_1;
  int8 wins_2;
  int4 wins_3;
  int2 wins_4;
  char wins_5;

  base = gid(0) * tile_length;
  stop = ((base + tile_length < length) ? base + tile_length : length);
  offsets_before = scratch[1 + ((gid(0) < parts) ? (long) (gid(0)) : parts)];
  offsets_before_0 = scratch[1 + ((gid(0) + 1 < parts) ? (long) (gid(0) + 1) : parts)];
  n_batch = (int) ((long) ((ulong) (offsets_before_0 - offsets_before + 16) / 16UL));
  for (int batch = 0; batch < n_batch; ++batch)
  {
    number = offsets_before + batch * 16;
    count = ((offsets_before_0 + 1 - number < 16) ? offsets_before_0 + 1 - number : 16L);
    for (int k = 0; k <= 15; ++k)
      is_done[k] = (char) (0);
    is_full = (int) (0 < number && number + 15 < offsets_before_0);
    if (is_full > 0)
    {
      lane_number = (int16) (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
      done = 0;
      offset_0 = offsets[offsets_start + (number - 1) * offsets_stride0];
      __attribute__((opencl_unroll_hint(1)))
      for (int k_0 = 0; k_0 <= 15; ++k_0)
      {
        offset_1 = offsets[offsets_start + (number + k_0) * offsets_stride0];
        is_short = base - 1 < offset_0 && offset_1 < stop + 1 && offset_0 < offset_1 && 15 < offset_1 - offset_0 && offset_1 - offset_0 < 512;
        starts_empty = (int) (!is_short);
        if (starts_empty > 0)
        {
          lane_value[k_0] = INFINITY;
          lane_ticket[k_0] = 0;
        }
        is_short_0 = (int) (is_short != 0);
        if (is_short_0 > 0)
        {
          hint = argred_prefetch(&(a[768 + a_start + offset_0]));
          j_start[0] = (int) (offset_0);
          a_tile[0] = vload16(0, &(a[a_start + j_start[0]]));
          final = (int) (offset_1 - offset_0 - 16);
          lane_value[k_0] = a_tile[0];
          lane_ticket[k_0] = lane_number;
          n_step = (int) ((uint) (final + 15) / 16U);
          __attribute__((opencl_unroll_hint(1)))
          for (int step = 0; step < n_step; ++step)
          {
            next = (step + 1) * 16;
            offset_2 = ((next < final) ? next : final);
            hint_0 = argred_prefetch(&(a[768 + a_start + offset_0 + offset_2]));
            j_start_0[0] = (int) (offset_0 + offset_2);
            a_tile_0[0] = vload16(0, &(a[a_start + j_start_0[0]]));
            ticket = offset_2;
            wins = -1;
            no = 0;
            wins = ((lane_value[k_0] == lane_value[k_0]) ? ((a_tile_0[0] >= lane_value[k_0]) ? wins : no) : wins);
            tickets = ticket;
            lane_value[k_0] = ((wins < no) ? lane_value[k_0] : a_tile_0[0]);
            lane_ticket[k_0] = ((wins < no) ? lane_ticket[k_0] : tickets + lane_number);
          }
          is_done[k_0] = (char) (1);
          done = done + 1;
        }
        starts[k_0] = offset_0;
        offset_0 = offset_1;
      }
      __attribute__((opencl_unroll_hint))
      for (int pair = 0; pair <= 14; ++pair)
      {
        even = (float16) (lane_value[2 * pair].even, lane_value[1 + 2 * pair].even);
        even_0 = (int16) (lane_ticket[2 * pair].even, lane_ticket[1 + 2 * pair].even);
        odd = (float16) (lane_value[2 * pair].odd, lane_value[1 + 2 * pair].odd);
        odd_0 = (int16) (lane_ticket[2 * pair].odd, lane_ticket[1 + 2 * pair].odd);
        wins_0 = -1;
        no_0 = 0;
        wins_0 = ((odd_0 > even_0) ? ((even == even) ? ((odd >= even) ? no_0 : wins_0) : no_0) : ((odd == odd) ? ((even >= odd) ? wins_0 : no_0) : wins_0));
        folded = ((wins_0 < no_0) ? odd : even);
        folded_0 = ((wins_0 < no_0) ? odd_0 : even_0);
        lane_value[16 + pair] = folded;
        lane_ticket[16 + pair] = folded_0;
      }
      vstore16(vload16(0, &(starts[0])) + convert_long16(folded_0), 0, &(index[number - 1]));
      count = ((done < 16) ? count : 0L);
    }
    n_k = (int) (count);
    __attribute__((opencl_unroll_hint(1)))
    for (int k_1 = 0; k_1 < n_k; ++k_1)
    {
      is_open_0 = (int) (is_done[k_1] < 1);
      if (is_open_0 > 0)
      {
        number_0 = number + k_1;
        best_value = INFINITY;
        best_index = -1;
        best_found = false;
        from = base;
        to = base;
        ends_here = (int) (number_0 < offsets_before_0);
        if (ends_here > 0)
        {
          offset_3 = offsets[offsets_start + ((number_0 - 1 < 0) ? 0L : number_0 - 1) * offsets_stride0];
          last = (int) (n_offsets - 1);
          offset_4 = offsets[offsets_start + ((number_0 < last) ? number_0 : (long) (last)) * offsets_stride0];
          is_sound = -1 < offset_3 && ((offset_3 < base) ? base : offset_3) - 1 < offset_4 && offset_4 < stop + 1;
          if (!is_sound)
            scratch[0] = 1L;
          from = ((offset_3 < base) ? base : offset_3);
          to = (is_sound ? offset_4 : base);
        }
        is_leftover = (int) (offsets_before_0 - 1 < number_0 && 0 < number_0 && number_0 < n_offsets);
        if (is_leftover > 0)
        {
          offset_5 = offsets[offsets_start + (number_0 - 1) * offsets_stride0];
          from = ((offset_5 < base) ? base : offset_5);
          to = stop;
        }
        count_0 = ((to < from) ? from : to) - from;
        n_offset = (int) (((15 < count_0) ? 0L : count_0));
        for (int offset_6 = 0; offset_6 < n_offset; ++offset_6)
        {
          j_0 = (int) (from + offset_6);
          candidate_value = a[a_start + j_0];
          candidate_index = j_0;
          candidate_found = true;
          argred_argmin_step_float32_int32(best_value, best_index, best_found, candidate_value, candidate_index, candidate_found, &(best_value), &(best_index), &(best_found));
        }
        has_vectors = (int) (15 < count_0);
        if (has_vectors > 0)
        {
          n_block = (int) ((long) ((ulong) (count_0 + 268435455) / 268435456UL));
          for (int block = 0; block < n_block; ++block)
          {
            first = from + block * 268435456;
            count_1 = ((268435456 < count_0 - block * 268435456) ? 268435456L : count_0 - block * 268435456);
            start = ((first < from + count_0 - 16) ? first : from + count_0 - 16);
            last_0 = first + count_1 - 16 - start;
            steps = (long) ((ulong) (count_1 + 15) / 16UL);
            lane_value_0 = INFINITY;
            lane_ticket_0 = 0;
            n_step_0 = (int) (steps);
            for (int step_0 = 0; step_0 < n_step_0; ++step_0)
            {
              j_start_1[0] = (int) (start + ((step_0 * 16 < last_0) ? (long) (step_0 * 16) : last_0));
              a_tile_1[0] = vload16(0, &(a[a_start + j_start_1[0]]));
              ticket_0 = step_0;
              wins_1 = -1;
              no_1 = 0;
              wins_1 = ((lane_value_0 == lane_value_0) ? ((a_tile_1[0] >= lane_value_0) ? wins_1 : no_1) : wins_1);
              tickets_0 = ticket_0;
              lane_value_0 = ((wins_1 < no_1) ? lane_value_0 : a_tile_1[0]);
              lane_ticket_0 = ((wins_1 < no_1) ? lane_ticket_0 : tickets_0);
            }
            last_1 = (int) (last_0);
            lane_number_0 = (int16) (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            fold_value = lane_value_0;
            fold_offset = lane_ticket_0;
            last_start = last_1;
            fold_offset = ((fold_offset * 16 < last_start) ? fold_offset * 16 : last_start) + lane_number_0;
            low_0 = fold_value.lo;
            low_1 = fold_offset.lo;
            high_0 = fold_value.hi;
            high_1 = fold_offset.hi;
            wins_2 = -1;
            no_2 = 0;
            wins_2 = ((high_1 > low_1) ? ((low_0 == low_0) ? ((high_0 >= low_0) ? no_2 : wins_2) : no_2) : ((high_0 == high_0) ? ((low_0 >= high_0) ? wins_2 : no_2) : wins_2));
            folded_1 = ((wins_2 < no_2) ? high_0 : low_0);
            folded_2 = ((wins_2 < no_2) ? high_1 : low_1);
            low_2 = folded_1.lo;
            low_3 = folded_2.lo;
            high_2 = folded_1.hi;
            high_3 = folded_2.hi;
            wins_3 = -1;
            no_3 = 0;
            wins_3 = ((high_3 > low_3) ? ((low_2 == low_2) ? ((high_2 >= low_2) ? no_3 : wins_3) : no_3) : ((high_2 == high_2) ? ((low_2 >= high_2) ? wins_3 : no_3) : wins_3));
            folded_3 = ((wins_3 < no_3) ? high_2 : low_2);
            folded_4 = ((wins_3 < no_3) ? high_3 : low_3);
            low_4 = folded_3.lo;
            low_5 = folded_4.lo;
            high_4 = folded_3.hi;
            high_5 = folded_4.hi;
            wins_4 = -1;
            no_4 = 0;
            wins_4 = ((high_5 > low_5) ? ((low_4 == low_4) ? ((high_4 >= low_4) ? no_4 : wins_4) : no_4) : ((high_4 == high_4) ? ((low_4 >= high_4) ? wins_4 : no_4) : wins_4));
            folded_5 = ((wins_4 < no_4) ? high_4 : low_4);
            folded_6 = ((wins_4 < no_4) ? high_5 : low_5);
            low_6 = folded_5.s0;
            low_7 = folded_6.s0;
            high_6 = folded_5.s1;
            high_7 = folded_6.s1;
            wins_5 = ((high_7 > low_7) ? low_6 == low_6 && !(high_6 >= low_6) : !(high_6 == high_6) || low_6 >= high_6);
            folded_7 = (wins_5 ? high_6 : low_6);
            folded_8 = (wins_5 ? high_7 : low_7);
            j_1 = (int) (start + folded_8);
            winner_value = folded_7;
            winner_index = j_1;
            winner_found = true;
            argred_argmin_step_float32_int32(best_value, best_index, best_found, winner_value, winner_index, winner_found, &(best_value), &(best_index), &(best_found));
          }
        }
        is_segment = (int) (0 < number_0 && number_0 < offsets_before_0);
        if (is_segment > 0)
          index[number_0 - 1] = (long) (best_index);
        is_leftover_0 = (int) (offsets_before_0 - 1 < number_0);
        if (is_leftover_0 > 0)
          scratch[2 + gid(0) + parts] = (long) (best_index);
      }
    }
  }
}

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) segments_argmin_float32_1(__global float const *__restrict__ a, long const tile_length, long const parts, long const n_offsets, __global long *__restrict__ index, __global long const *__restrict__ scratch, __global long const *__restrict__ offsets, long const offsets_start, long const offsets_stride0, long const a_start)
{
  char best_found_0;
  int best_index_0;
  float best_value_0;
  int candidate_index_0;
  int candidate_index_1;
  float candidate_value_0;
  float candidate_value_1;
  int ends_here_0;
  int entry;
  int has_entry;
  int has_segment;
  int is_listed;
  int j_2;
  int j_3;
  int listed_position;
  int n_entry_turn;
  int n_listed;
  int n_segment_turn;
  long offset_7;
  long offsets_before_1;
  long offsets_before_2;
  long origin;
  long segment;
  int spans_parts;
  long spoilt;
  long worker;

  offsets_before_1 = scratch[1 + ((gid(0) < parts) ? (long) (gid(0)) : parts)];
  origin = (long) (gid(0));
  offsets_before_2 = scratch[1 + ((gid(0) + 1 < parts) ? (long) (gid(0) + 1) : parts)];
  ends_here_0 = (int) (scratch[0] < 1 && 0 < offsets_before_1 && offsets_before_1 < offsets_before_2);
  if (ends_here_0 > 0)
  {
    offset_7 = offsets[offsets_start + (offsets_before_1 - 1) * offsets_stride0];
    origin = (long) ((ulong) (offset_7) / (ulong) (tile_length));
  }
  best_value_0 = INFINITY;
  best_index_0 = -1;
  best_found_0 = false;
  n_listed = (int) (gid(0) - origin);
  has_entry = (int) (0 < n_listed);
  if (has_entry > 0)
  {
    n_entry_turn = n_listed;
    __attribute__((opencl_unroll_hint(1)))
    for (int entry_turn = 0; entry_turn < n_entry_turn; ++entry_turn)
    {
      entry = entry_turn;
      listed_position = (int) (scratch[2 + entry + origin + parts]);
      is_listed = (int) (-1 < listed_position);
      if (is_listed > 0)
      {
        j_2 = listed_position;
        candidate_value_0 = a[a_start + j_2];
        candidate_index_0 = j_2;
        argred_argmin_step_float32_int32(best_value_0, best_index_0, best_found_0, candidate_value_0, candidate_index_0, true, &(best_value_0), &(best_index_0), &(best_found_0));
      }
    }
  }
  spans_parts = (int) (origin < gid(0));
  if (spans_parts > 0)
  {
    j_3 = (int) (index[offsets_before_1 - 1]);
    candidate_value_1 = a[a_start + j_3];
    candidate_index_1 = j_3;
    argred_argmin_step_float32_int32(best_value_0, best_index_0, best_found_0, candidate_value_1, candidate_index_1, true, &(best_value_0), &(best_index_0), &(best_found_0));
    index[offsets_before_1 - 1] = (long) (best_index_0);
  }
  spoilt = ((0 < scratch[0]) ? n_offsets - 1 : 0L);
  worker = (long) (gid(0));
  has_segment = (int) (worker < spoilt);
  if (has_segment > 0)
  {
    n_segment_turn = (int) ((long) ((ulong) (spoilt - worker + parts - 1) / (ulong) (parts)));
    __attribute__((opencl_unroll_hint(1)))
    for (int segment_turn = 0; segment_turn < n_segment_turn; ++segment_turn)
    {
      segment = worker + segment_turn * parts;
      index[segment] = -1L;
    }
  }
}
