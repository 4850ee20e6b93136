// Program 1 of 2

#define lid(N) ((long) get_local_id(N))
#define gid(N) ((long) get_group_id(N))
#if __OPENCL_C_VERSION__ < 120
#pragma OPENCL EXTENSION cl_khr_fp64: enable
#endif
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
#define ARGRED_VECTOR(space, type, place) (((space struct __attribute__((packed)) { type lanes; } *) (place))->lanes)
#if defined(__x86_64__) || defined(__aarch64__)
#define argred_prefetch(place) (__builtin_prefetch((void const *) (size_t) (place)), 0)
#else
#define argred_prefetch(place) 0
#endif

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) nearest_cpusweep(long const groups, __global int const *__restrict__ flag_count, int const only_flagged, long const n, long const trial, long const batch, long const most_parts, long const jobs, long const m, long const block, __global double *__restrict__ space, long const d, __global int const *__restrict__ flags, __global float const *__restrict__ points, long const points_start, long const points_stride0, __global float const *__restrict__ centers, long const centers_start, long const centers_stride0, long const chain_length, __global double *__restrict__ scores, __global long *__restrict__ indices, long const pitch)
{
  long apart;
  char are_finite;
  char are_finite_0;
  long batches;
  long behind;
  long blocks;
  double c;
  double c_0;
  float8 column;
  float8 column_0;
  float coordinates;
  long count;
  long count_0;
  long count_1;
  double8 cs;
  double8 cs_0;
  long done;
  long done_0;
  long done_1;
  long4 either;
  long2 either_0;
  long8 fails;
  double filling;
  double filling_0;
  long first;
  long first_0;
  long first_1;
  long first_3;
  long first_4;
  long first_center;
  long first_entry;
  long first_point;
  double4 folded;
  double2 folded_0;
  double folded_1;
  int has_vectors;
  double8 held;
  long8 held_0;
  double8 held_2;
  long8 held_3;
  uint hint;
  int is_any;
  int is_finite;
  long j;
  long job;
  long k_0;
  long k_2;
  long most_apart;
  double8 moved;
  double8 moved_0;
  double8 moved_1;
  double moved_2;
  long n_b;
  long n_centers;
  long n_chain;
  long n_k;
  long n_k_0;
  long n_k_1;
  long n_panel;
  long n_panel_0;
  long n_panels;
  long n_point;
  long n_points;
  long n_row;
  long n_seat;
  long n_square;
  long n_step;
  long n_step_0;
  long n_tile;
  long n_turn;
  long8 new;
  long8 new_0;
  double8 norm;
  long numbers[8];
  long own_batch;
  long own_batch_0;
  long panel_1;
  long panels;
  long part;
  long parts;
  long place_0;
  long point;
  long row;
  long row_2;
  float8 rows[8];
  long share;
  long skipped;
  long slot;
  long slot_0;
  long squares;
  long staged;
  long start;
  long starts[8];
  long starts_0[4];
  long steps_0;
  float8 stored;
  float8 stored_0;
  long target;
  long target_0;
  long target_1;
  long ticket;
  long ticket_0;
  long tickets[1024];
  long tiles;
  double to_beat[1024];
  double total;
  double8 totals;
  double8 totals_0[16];
  double8 totals_1[16];
  float8 unzipped[8];
  float8 unzipped_0[8];
  float8 unzipped_1[8];
  double8 x;
  double8 x_0;
  double8 xs[4];
  double8 xs_0[4];

  count = ((0 < only_flagged) ? (long) (flag_count[0]) : n);
  most_apart = ((0 < trial) ? (long) ((ulong) (count) / (ulong) (((trial < 1) ? 1L : trial))) : 1L);
  apart = most_apart - 1 | 1;
  count_0 = ((0 < trial) ? ((most_apart < 4) ? 0L : trial) : count);
  own_batch = ((0 < only_flagged) ? (((long) ((ulong) (((count_0 < 1) ? 1L : count_0) * most_parts + jobs * 64 - 1) / (ulong) (jobs * 64)) * 64 < batch) ? (long) ((ulong) (((count_0 < 1) ? 1L : count_0) * most_parts + jobs * 64 - 1) / (ulong) (jobs * 64)) * 64 : batch) : batch);
  batches = (long) ((ulong) (count_0 + own_batch - 1) / (ulong) (own_batch));
  parts = (((((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts) < 1) ? 1L : (((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts));
  own_batch_0 = ((0 < only_flagged) ? (((long) ((ulong) (((count_0 < 1) ? 1L : count_0) * most_parts + jobs * 64 - 1) / (ulong) (jobs * 64)) * 64 < batch) ? (long) ((ulong) (((count_0 < 1) ? 1L : count_0) * most_parts + jobs * 64 - 1) / (ulong) (jobs * 64)) * 64 : batch) : batch);
  share = (long) ((ulong) (m + parts * 16 - 1) / (ulong) (parts * 16)) * 16;
  n_turn = (long) ((ulong) (((batches * parts - gid(0) < 0) ? 0L : batches * parts - gid(0)) + groups - 1) / (ulong) (groups));
  __attribute__((opencl_unroll_hint(1)))
  for (long turn = 0; turn < n_turn; ++turn)
  {
    job = gid(0) + turn * groups;
    part = (long) ((ulong) (job) / (ulong) (batches));
    first_point = (job - part * batches) * own_batch_0;
    first_center = part * share;
    slot = part * count_0 + first_point;
    n_points = ((count_0 - first_point < own_batch_0) ? count_0 - first_point : own_batch_0);
    n_centers = ((((m - first_center < share) ? m - first_center : share) < 0) ? 0L : ((m - first_center < share) ? m - first_center : share));
    panels = gid(0) * (batch + block) * d;
    staged = panels + batch * d;
    are_finite = true;
    are_finite_0 = true;
    n_panels = (long) ((ulong) (n_points + 31) / 32UL);
    blocks = (long) ((ulong) (n_centers + block - 1) / (ulong) (block));
    n_panel = n_panels;
    __attribute__((opencl_unroll_hint(1)))
    for (long panel = 0; panel < n_panel; ++panel)
    {
      __attribute__((opencl_unroll_hint(1)))
      for (long v = 0; v <= 3; ++v)
      {
        first = panel * 32 + v * 8;
        norm = (double8) (0.0);
        __attribute__((opencl_unroll_hint(1)))
        for (long seat = 0; seat <= 7; ++seat)
        {
          row = ((0 < only_flagged) ? (long) (flags[(first_point + ((first + seat < n_points - 1) ? first + seat : n_points - 1)) * apart]) : (first_point + ((first + seat < n_points - 1) ? first + seat : n_points - 1)) * apart);
          numbers[seat] = row;
        }
        __attribute__((opencl_unroll_hint(1)))
        for (long seat_0 = 0; seat_0 <= 7; ++seat_0)
          starts[seat_0] = points_start + numbers[seat_0] * points_stride0;
        squares = (long) ((ulong) (d) / 8UL);
        behind = starts[7] + d;
        n_square = squares;
        __attribute__((opencl_unroll_hint(1)))
        for (long square = 0; square < n_square; ++square)
        {
          first_0 = square * 8;
          __attribute__((opencl_unroll_hint))
          for (long seat_1 = 0; seat_1 <= 7; ++seat_1)
          {
            hint = argred_prefetch(&(points[8 * seat_1 + behind + 8 * first_0]));
            stored = ARGRED_VECTOR(__global, float8, &(points[starts[seat_1] + first_0]));
            rows[seat_1] = stored;
          }
          __attribute__((opencl_unroll_hint))
          for (long pair = 0; pair <= 3; ++pair)
          {
            unzipped[pair] = (float8) (rows[2 * pair].even, rows[1 + 2 * pair].even);
            unzipped[4 + pair] = (float8) (rows[2 * pair].odd, rows[1 + 2 * pair].odd);
          }
          __attribute__((opencl_unroll_hint))
          for (long pair_0 = 0; pair_0 <= 3; ++pair_0)
          {
            unzipped_0[pair_0] = (float8) (unzipped[2 * pair_0].even, unzipped[1 + 2 * pair_0].even);
            unzipped_0[4 + pair_0] = (float8) (unzipped[2 * pair_0].odd, unzipped[1 + 2 * pair_0].odd);
          }
          __attribute__((opencl_unroll_hint))
          for (long pair_1 = 0; pair_1 <= 3; ++pair_1)
          {
            unzipped_1[pair_1] = (float8) (unzipped_0[2 * pair_1].even, unzipped_0[1 + 2 * pair_1].even);
            unzipped_1[4 + pair_1] = (float8) (unzipped_0[2 * pair_1].odd, unzipped_0[1 + 2 * pair_1].odd);
          }
          __attribute__((opencl_unroll_hint))
          for (long seat_2 = 0; seat_2 <= 7; ++seat_2)
          {
            column = unzipped_1[seat_2];
            moved = convert_double8(column);
            target = panels + (panel * d + first_0 + seat_2) * 32 + v * 8;
            ARGRED_VECTOR(__global, double8, &(space[target])) = moved;
            norm = norm + moved * moved;
          }
        }
        done = squares * 8;
        n_k = d - done;
        __attribute__((opencl_unroll_hint(1)))
        for (long k = 0; k < n_k; ++k)
        {
          k_0 = done + k;
          column_0 = (float8) (points[starts[0] + k_0], points[starts[1] + k_0], points[starts[2] + k_0], points[starts[3] + k_0], points[starts[4] + k_0], points[starts[5] + k_0], points[starts[6] + k_0], points[starts[7] + k_0]);
          moved_0 = convert_double8(column_0);
          target_0 = panels + (panel * d + k_0) * 32 + v * 8;
          ARGRED_VECTOR(__global, double8, &(space[target_0])) = moved_0;
          norm = norm + moved_0 * moved_0;
        }
        fails = convert_long8((convert_int8(norm < (double8) (1.0715086071862673e+301)) ? (int8) (0) : (int8) (-1)));
        either = ((fails.lo) | (fails.hi));
        either_0 = ((either.lo) | (either.hi));
        are_finite = are_finite && (either_0.s0 | either_0.s1) == 0;
      }
    }
    n_seat = n_panels * 32;
    __attribute__((opencl_unroll_hint(1)))
    for (long seat_3 = 0; seat_3 < n_seat; ++seat_3)
    {
      to_beat[seat_3] = (double) (INFINITY);
      tickets[seat_3] = -1L;
    }
    n_b = blocks;
    __attribute__((opencl_unroll_hint(1)))
    for (long b = 0; b < n_b; ++b)
    {
      skipped = b * block;
      first_1 = first_center + skipped;
      count_1 = ((n_centers - skipped < block) ? n_centers - skipped : block);
      are_finite_0 = true;
      n_row = count_1;
      __attribute__((opencl_unroll_hint(1)))
      for (long row_0 = 0; row_0 < n_row; ++row_0)
      {
        j = first_1 + row_0;
        place_0 = staged + row_0 * d;
        total = 0.0;
        steps_0 = (long) ((ulong) (d) / 8UL);
        has_vectors = (int) (0 < steps_0);
        if (has_vectors > 0)
        {
          totals = (double8) (0.0);
          n_step = steps_0;
          __attribute__((opencl_unroll_hint(1)))
          for (long step = 0; step < n_step; ++step)
          {
            stored_0 = ARGRED_VECTOR(__global, float8, &(centers[centers_start + j * centers_stride0 + step * 8]));
            moved_1 = convert_double8(stored_0);
            target_1 = place_0 + step * 8;
            ARGRED_VECTOR(__global, double8, &(space[target_1])) = moved_1;
            totals = totals + moved_1 * moved_1;
          }
          folded = totals.hi + totals.lo;
          folded_0 = folded.hi + folded.lo;
          folded_1 = folded_0.s1 + folded_0.s0;
          total = folded_1;
        }
        done_0 = steps_0 * 8;
        n_k_0 = d - done_0;
        __attribute__((opencl_unroll_hint(1)))
        for (long k_1 = 0; k_1 < n_k_0; ++k_1)
        {
          coordinates = centers[centers_start + j * centers_stride0 + done_0 + k_1];
          moved_2 = (double) (coordinates);
          space[k_1 + done_0 + place_0] = moved_2;
          total = total + moved_2 * moved_2;
        }
        are_finite_0 = are_finite_0 && total < 1.0715086071862673e+301;
      }
      __attribute__((opencl_unroll_hint(1)))
      for (long row_1 = 0; row_1 <= 3; ++row_1)
      {
      }
      tiles = (long) ((ulong) (count_1 + 3) / 4UL);
      n_panel_0 = n_panels;
      __attribute__((opencl_unroll_hint(1)))
      for (long panel_0 = 0; panel_0 < n_panel_0; ++panel_0)
      {
        n_tile = tiles;
        __attribute__((opencl_unroll_hint(1)))
        for (long tile = 0; tile < n_tile; ++tile)
        {
          point = panel_0 * 32;
          start = tile * 4;
          panel_1 = panels + point * d;
          __attribute__((opencl_unroll_hint))
          for (long r = 0; r <= 3; ++r)
          {
            row_2 = ((start + r < count_1 - 1) ? start + r : count_1 - 1);
            starts_0[r] = staged + row_2 * d;
          }
          __attribute__((opencl_unroll_hint))
          for (long r_0 = 0; r_0 <= 3; ++r_0)
          {
            __attribute__((opencl_unroll_hint))
            for (long v_0 = 0; v_0 <= 3; ++v_0)
            {
              filling = 0.0;
              totals_0[v_0 + 4 * r_0] = filling;
            }
          }
          n_chain = (long) (((0 < chain_length) ? 8 : 0));
          __attribute__((opencl_unroll_hint(1)))
          for (long chain = 0; chain < n_chain; ++chain)
          {
            __attribute__((opencl_unroll_hint))
            for (long r_1 = 0; r_1 <= 3; ++r_1)
            {
              __attribute__((opencl_unroll_hint))
              for (long v_1 = 0; v_1 <= 3; ++v_1)
              {
                filling_0 = 0.0;
                totals_1[v_1 + 4 * r_1] = filling_0;
              }
            }
            n_step_0 = chain_length;
            __attribute__((opencl_unroll_hint(1)))
            for (long step_0 = 0; step_0 < n_step_0; ++step_0)
            {
              k_2 = step_0 * 8 + chain;
              __attribute__((opencl_unroll_hint))
              for (long v_2 = 0; v_2 <= 3; ++v_2)
              {
                x = ARGRED_VECTOR(__global, double8, &(space[8 * v_2 + 32 * k_2 + panel_1]));
                xs[v_2] = x;
              }
              __attribute__((opencl_unroll_hint))
              for (long r_2 = 0; r_2 <= 3; ++r_2)
              {
                c = space[starts_0[r_2] + k_2];
                cs = (double8) (c);
                __attribute__((opencl_unroll_hint))
                for (long v_3 = 0; v_3 <= 3; ++v_3)
                  totals_1[v_3 + 4 * r_2] = totals_1[v_3 + 4 * r_2] + (xs[v_3] - cs) * (xs[v_3] - cs);
              }
            }
            __attribute__((opencl_unroll_hint))
            for (long r_3 = 0; r_3 <= 3; ++r_3)
            {
              __attribute__((opencl_unroll_hint))
              for (long v_4 = 0; v_4 <= 3; ++v_4)
                totals_0[v_4 + 4 * r_3] = totals_0[v_4 + 4 * r_3] + totals_1[v_4 + 4 * r_3];
            }
          }
          done_1 = chain_length * 8;
          n_k_1 = d - done_1;
          __attribute__((opencl_unroll_hint(1)))
          for (long k_3 = 0; k_3 < n_k_1; ++k_3)
          {
            __attribute__((opencl_unroll_hint))
            for (long v_5 = 0; v_5 <= 3; ++v_5)
            {
              x_0 = ARGRED_VECTOR(__global, double8, &(space[8 * v_5 + 32 * k_3 + 32 * done_1 + panel_1]));
              xs_0[v_5] = x_0;
            }
            __attribute__((opencl_unroll_hint))
            for (long r_4 = 0; r_4 <= 3; ++r_4)
            {
              c_0 = space[starts_0[r_4] + done_1 + k_3];
              cs_0 = (double8) (c_0);
              __attribute__((opencl_unroll_hint))
              for (long v_6 = 0; v_6 <= 3; ++v_6)
                totals_0[v_6 + 4 * r_4] = totals_0[v_6 + 4 * r_4] + (xs_0[v_6] - cs_0) * (xs_0[v_6] - cs_0);
            }
          }
          __attribute__((opencl_unroll_hint))
          for (long r_5 = 0; r_5 <= 3; ++r_5)
          {
            __attribute__((opencl_unroll_hint))
            for (long v_7 = 0; v_7 <= 3; ++v_7)
            {
              totals_0[v_7 + 4 * r_5] = totals_0[v_7 + 4 * r_5];
            }
          }
          is_finite = (int) (are_finite && are_finite_0);
          if (is_finite > 0)
          {
            __attribute__((opencl_unroll_hint))
            for (long v_8 = 0; v_8 <= 3; ++v_8)
            {
              first_3 = point + v_8 * 8;
              held = vload8(0, &(to_beat[first_3]));
              held_0 = vload8(0, &(tickets[first_3]));
              __attribute__((opencl_unroll_hint))
              for (long r_6 = 0; r_6 <= 3; ++r_6)
              {
                ticket = first_1 + ((start + r_6 < count_1 - 1) ? start + r_6 : count_1 - 1);
                new = ((totals_0[4 * r_6 + v_8] < held) ? (long8) (ticket) : held_0);
                held = ((totals_0[4 * r_6 + v_8] < held) ? totals_0[4 * r_6 + v_8] : held);
                held_0 = new;
              }
              ARGRED_VECTOR(__private, double8, &(to_beat[first_3])) = held;
              ARGRED_VECTOR(__private, long8, &(tickets[first_3])) = held_0;
            }
          }
          is_any = (int) (!(are_finite && are_finite_0));
          if (is_any > 0)
          {
            __attribute__((opencl_unroll_hint))
            for (long v_9 = 0; v_9 <= 3; ++v_9)
            {
              first_4 = point + v_9 * 8;
              held_2 = vload8(0, &(to_beat[first_4]));
              held_3 = vload8(0, &(tickets[first_4]));
              __attribute__((opencl_unroll_hint))
              for (long r_7 = 0; r_7 <= 3; ++r_7)
              {
                ticket_0 = first_1 + ((start + r_7 < count_1 - 1) ? start + r_7 : count_1 - 1);
                new_0 = (((held_3 < (long8) (0)) | ((held_2 == held_2) & (~(totals_0[4 * r_7 + v_9] >= held_2)))) ? (long8) (ticket_0) : held_3);
                held_2 = (((held_3 < (long8) (0)) | ((held_2 == held_2) & (~(totals_0[4 * r_7 + v_9] >= held_2)))) ? totals_0[4 * r_7 + v_9] : held_2);
                held_3 = new_0;
              }
              ARGRED_VECTOR(__private, double8, &(to_beat[first_4])) = held_2;
              ARGRED_VECTOR(__private, long8, &(tickets[first_4])) = held_3;
            }
          }
        }
      }
    }
    n_point = n_points;
    __attribute__((opencl_unroll_hint(1)))
    for (long point_0 = 0; point_0 < n_point; ++point_0)
    {
      slot_0 = slot + point_0;
      first_entry = slot_0 * pitch;
      scores[first_entry] = to_beat[point_0];
      indices[first_entry] = tickets[point_0];
    }
  }
}

// Program 2 of 2

#define lid(N) ((long) get_local_id(N))
#define gid(N) ((long) get_group_id(N))
#if __OPENCL_C_VERSION__ < 120
#pragma OPENCL EXTENSION cl_khr_fp64: enable
#endif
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

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) nearest_check(long const groups, __global int const *__restrict__ flag_count, int const only_flagged, long const n, long const trial, long const run, long const batch, long const most_parts, long const jobs, __global int const *__restrict__ flags, long const own_offset, long const kept, long const pitch, __global double const *__restrict__ scores, __global long const *__restrict__ indices, __global long *__restrict__ index, long const index_start, long const index_stride0, int const wants_value, __global float *__restrict__ value, long const value_start, long const value_stride0)
{
  long apart;
  long batches;
  long center;
  long count;
  long count_0;
  int enters;
  long entry;
  long first;
  int has_piece;
  int is_listed;
  double keys[1];
  long most_apart;
  long n_part;
  long n_piece_turn;
  long n_place;
  long n_turn;
  long number;
  long own;
  long own_batch;
  long parts;
  long piece;
  long row;
  long runs;
  double score;
  int wants_value_0;
  long winners[1];
  long worker;
  double worst;
  long worst_0;

  count = ((0 < only_flagged) ? (long) (flag_count[0]) : n);
  most_apart = ((0 < trial) ? (long) ((ulong) (count) / (ulong) (((trial < 1) ? 1L : trial))) : 1L);
  apart = most_apart - 1 | 1;
  count_0 = ((0 < trial) ? ((most_apart < 4) ? 0L : trial) : count);
  runs = (long) ((ulong) (count_0 + run - 1) / (ulong) (run));
  worker = gid(0);
  has_piece = (int) (worker < runs);
  if (has_piece > 0)
  {
    n_piece_turn = (long) ((ulong) (runs - worker + groups - 1) / (ulong) (groups));
    __attribute__((opencl_unroll_hint(1)))
    for (long piece_turn = 0; piece_turn < n_piece_turn; ++piece_turn)
    {
      piece = worker + piece_turn * groups;
      first = piece * run;
      own_batch = ((0 < only_flagged) ? (((long) ((ulong) (((count_0 < 1) ? 1L : count_0) * most_parts + jobs * 64 - 1) / (ulong) (jobs * 64)) * 64 < batch) ? (long) ((ulong) (((count_0 < 1) ? 1L : count_0) * most_parts + jobs * 64 - 1) / (ulong) (jobs * 64)) * 64 : batch) : batch);
      batches = (long) ((ulong) (count_0 + own_batch - 1) / (ulong) (own_batch));
      parts = (((((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts) < 1) ? 1L : (((long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) < most_parts) ? (long) ((ulong) (jobs) / (ulong) (((batches < 1) ? 1L : batches))) : most_parts));
      n_turn = ((count_0 - first < run) ? count_0 - first : run);
      __attribute__((opencl_unroll_hint(1)))
      for (long turn = 0; turn < n_turn; ++turn)
      {
        number = first + turn;
        row = ((0 < only_flagged) ? (long) (flags[number * apart]) : number * apart);
        own = row + own_offset;
        keys[0] = (double) (INFINITY);
        winners[0] = -1L;
        n_place = kept;
        __attribute__((opencl_unroll_hint(1)))
        for (long place = 0; place < n_place; ++place)
        {
          n_part = parts;
          __attribute__((opencl_unroll_hint(1)))
          for (long part = 0; part < n_part; ++part)
          {
            entry = (part * count_0 + number) * pitch + kept - 1 - place;
            score = scores[entry];
            center = indices[entry];
            is_listed = (int) (-1 < center && center != own);
            if (is_listed > 0)
            {
              enters = (int) (-1 < center && (winners[0] < 0 || ((center > winners[0]) ? keys[0] == keys[0] && !(score >= keys[0]) : !(score == score) || keys[0] >= score)));
              if (enters > 0)
              {
                keys[0] = score;
                winners[0] = center;
              }
            }
          }
        }
        worst = keys[0];
        worst_0 = winners[0];
        index[index_start + row * index_stride0] = worst_0;
        wants_value_0 = (int) (0 < wants_value);
        if (wants_value_0 > 0)
          value[value_start + row * value_stride0] = (float) (worst);
      }
    }
  }
}
