// Program 1 of 1

#define lid(N) ((int) get_local_id(N))
#define gid(N) ((int) get_group_id(N))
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
#define argred_leave_if(k) if (k) break

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) sieve_argmax_float32(__global float const *__restrict__ a, long const length, int const kept, int const slots, int const mode, int const entries, int const classes, int const members, __global int const *__restrict__ listed, __global float const *__restrict__ tops, int const enough, int const tie_bits, __global long *__restrict__ index, long const index_start, long const index_stride0, long const index_stride1, __global float *__restrict__ value, long const value_start, long const value_stride0, long const value_stride1, int const wants_value, long const a_start, long const a_stride0)
{
  int active;
  int are_leaders;
  char are_leaders_0;
  int are_leaders_1;
  int are_members;
  int are_members_0;
  ulong bar;
  ulong batch[8];
  ulong batch_0[8];
  int bit;
  uint bits;
  uint bits_0;
  uint bits_1;
  uint bits_2;
  float candidate_value;
  float candidate_value_0;
  float candidate_value_1;
  int count;
  int count_0;
  int counter;
  __local int counters[65];
  char counts;
  char counts_0;
  char counts_1;
  char counts_2;
  int distance;
  int dropped;
  int entries_0;
  ulong entry;
  ulong entry_0;
  char exists;
  char exists_0;
  int first;
  int flip;
  int has_room;
  int high;
  char holds;
  char holds_0;
  char holds_1;
  int i0_0;
  int inside;
  int inside_0;
  int is_pair;
  int is_reversed;
  int is_unread;
  int is_unread_0;
  int item_0;
  int j_0;
  int j_1;
  int j_2;
  __local ulong kept_scores[2048];
  int last;
  int leaves;
  int leaves_0;
  int leaves_1;
  int leaves_2;
  int leaves_3;
  int low;
  int member;
  int member_0;
  int mode_0;
  int n_counter_turn;
  int n_pair_turn;
  int n_place_turn;
  int n_slot_turn;
  int n_slot_turn_0;
  int n_turn;
  int n_turn_0;
  int n_winner_turn;
  int number;
  int number_0;
  int offered;
  ulong one;
  int padded;
  int pair;
  int place;
  int place_0;
  int position;
  int position_0;
  int position_1;
  int position_2;
  int position_3;
  int position_4;
  int positions[8];
  int positions_0[8];
  ulong probe;
  uint rank;
  uint rank_0;
  uint rank_1;
  uint rank_2;
  int reserved;
  int resume;
  long row;
  int row_length;
  int run;
  ulong score;
  ulong score_0;
  ulong score_1;
  ulong score_2;
  uint shift;
  int slot;
  long slot_0;
  int slot_1;
  int slot_2;
  long slot_3;
  int start;
  int start_0;
  int steps;
  uint tie;
  uint tie_0;
  uint tie_1;
  uint tie_2;
  int tie_3;
  int tie_4;
  int to_sort;
  float top;
  float top_0;
  int total;
  int wanted;
  int winner;
  __local int winners[1536];
  int winners_0;
  int winners_1;
  int won;

  row_length = (int) (length);
  last = row_length - 1;
  row = (long) (gid(0));
  item_0 = lid(0);
  bar = 0ul;
  dropped = 0;
  n_counter_turn = (96 - item_0) >> 5;
  __attribute__((opencl_unroll_hint(1)))
  for (int counter_turn = 0; counter_turn < n_counter_turn; ++counter_turn)
  {
    counter = item_0 + counter_turn * 32;
    counters[counter] = 0;
  }
  i0_0 = (int) (row);
  mode_0 = mode;
  entries_0 = entries;
  won = 0;
  n_slot_turn = (slots + 31 - item_0) >> 5;
  __attribute__((opencl_unroll_hint(1)))
  for (int slot_turn = 0; slot_turn < n_slot_turn; ++slot_turn)
  {
    slot = item_0 + slot_turn * 32;
    kept_scores[slot] = 0ul;
  }
  n_turn = (int) ((uint) (entries_0 - ((item_0 < entries_0) ? item_0 : entries_0) + 255) / 256U);
  __attribute__((opencl_unroll_hint(1)))
  for (int turn = 0; turn < n_turn; ++turn)
  {
    start = ((item_0 < entries_0) ? item_0 : entries_0) + turn * 256;
    __attribute__((opencl_unroll_hint))
    for (int u = 0; u <= 7; ++u)
      positions[u] = start + u * 32;
    are_members = (int) (mode_0 == 3);
    if (are_members > 0)
    {
      __attribute__((opencl_unroll_hint))
      for (int u_0 = 0; u_0 <= 7; ++u_0)
      {
        winners_0 = ((won < 1) ? 1 : won);
        member = (int) ((uint) (positions[u_0]) / (uint) (winners_0));
        inside = winners[positions[u_0] - member * winners_0] + member * classes;
        positions[u_0] = ((positions[u_0] < won * members) ? inside : positions[u_0] + row_length - entries_0);
      }
    }
    are_leaders = (int) (mode_0 == 2);
    if (are_leaders > 0)
    {
      __attribute__((opencl_unroll_hint))
      for (int u_1 = 0; u_1 <= 7; ++u_1)
      {
        slot_0 = row * classes + ((positions[u_1] < classes - 1) ? positions[u_1] : classes - 1);
        number = listed[slot_0];
        exists = positions[u_1] < classes;
        position = number * classes + positions[u_1];
        top = tops[slot_0];
        bits = as_uint(top);
        rank = ((top == top) ? ((2147483648ul > bits) ? bits | 2147483648ul : (bits ^ 4294967295ul) + 1ul) : 4294967295ul);
        tie = (uint) (last - position + 1);
        counts = exists;
        score = (counts ? (ulong) (rank) << 32ul | (ulong) (tie) : 0ul);
        batch[u_1] = score;
      }
    }
    is_unread = (int) (!(mode_0 == 2));
    if (is_unread > 0)
    {
      __attribute__((opencl_unroll_hint))
      for (int u_2 = 0; u_2 <= 7; ++u_2)
      {
        position_0 = positions[u_2];
        j_0 = ((position_0 < last) ? position_0 : last);
        candidate_value = a[a_start + a_stride0 * i0_0 + j_0];
        bits_0 = as_uint(candidate_value);
        rank_0 = ((candidate_value == candidate_value) ? ((2147483648ul > bits_0) ? bits_0 | 2147483648ul : (bits_0 ^ 4294967295ul) + 1ul) : 4294967295ul);
        tie_0 = (uint) (last - position_0 + 1);
        counts_0 = position_0 < row_length;
        score_0 = (counts_0 ? (ulong) (rank_0) << 32ul | (ulong) (tie_0) : 0ul);
        batch[u_2] = score_0;
      }
    }
    __attribute__((opencl_unroll_hint))
    for (int u_3 = 0; u_3 <= 7; ++u_3)
    {
      slot_1 = start + u_3 * 32 & slots - 1;
      holds = kept_scores[slot_1] < batch[u_3];
      kept_scores[slot_1] = (holds ? batch[u_3] : kept_scores[slot_1]);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
  steps = 32 + tie_bits;
  __attribute__((opencl_unroll_hint(1)))
  for (int step = 0; step <= 1073741823; ++step)
  {
    bit = ((step < 32) ? 64 : steps) - 1 - step;
    one = 1UL;
    shift = (uint) (bit);
    probe = bar | one << shift;
    count = 0;
    n_slot_turn_0 = (slots + 31 - item_0) >> 5;
    __attribute__((opencl_unroll_hint(1)))
    for (int slot_turn_0 = 0; slot_turn_0 < n_slot_turn_0; ++slot_turn_0)
    {
      slot_2 = item_0 + slot_turn_0 * 32;
      count = count + ((probe < kept_scores[slot_2]) ? 1 : 0);
    }
    atomic_add(&(counters[step]), count);
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
    total = counters[step];
    holds_0 = kept - 1 < total;
    bar = (holds_0 ? probe : bar);
    leaves = (((kept - 1 < total && total < enough) || steps < step + 2) ? 1 : 0);
    argred_leave_if(leaves);
  }
  __attribute__((opencl_unroll_hint(1)))
  for (int list = 0; list <= 1073741823; ++list)
  {
    are_leaders_0 = mode_0 == 2;
    resume = ((item_0 < entries_0) ? item_0 : entries_0);
    __attribute__((opencl_unroll_hint(1)))
    for (int round = 0; round <= 1073741823; ++round)
    {
      first = resume;
      resume = entries_0;
      n_turn_0 = (int) ((uint) (entries_0 - first + 255) / 256U);
      __attribute__((opencl_unroll_hint(1)))
      for (int turn_0 = 0; turn_0 < n_turn_0; ++turn_0)
      {
        start_0 = first + turn_0 * 256;
        __attribute__((opencl_unroll_hint))
        for (int u_4 = 0; u_4 <= 7; ++u_4)
          positions_0[u_4] = start_0 + u_4 * 32;
        are_members_0 = (int) (mode_0 == 3);
        if (are_members_0 > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_5 = 0; u_5 <= 7; ++u_5)
          {
            winners_1 = ((won < 1) ? 1 : won);
            member_0 = (int) ((uint) (positions_0[u_5]) / (uint) (winners_1));
            inside_0 = winners[positions_0[u_5] - member_0 * winners_1] + member_0 * classes;
            positions_0[u_5] = ((positions_0[u_5] < won * members) ? inside_0 : positions_0[u_5] + row_length - entries_0);
          }
        }
        are_leaders_1 = (int) (mode_0 == 2);
        if (are_leaders_1 > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_6 = 0; u_6 <= 7; ++u_6)
          {
            slot_3 = row * classes + ((positions_0[u_6] < classes - 1) ? positions_0[u_6] : classes - 1);
            number_0 = listed[slot_3];
            exists_0 = positions_0[u_6] < classes;
            position_1 = number_0 * classes + positions_0[u_6];
            top_0 = tops[slot_3];
            bits_1 = as_uint(top_0);
            rank_1 = ((top_0 == top_0) ? ((2147483648ul > bits_1) ? bits_1 | 2147483648ul : (bits_1 ^ 4294967295ul) + 1ul) : 4294967295ul);
            tie_1 = (uint) (last - position_1 + 1);
            counts_1 = exists_0;
            score_1 = (counts_1 ? (ulong) (rank_1) << 32ul | (ulong) (tie_1) : 0ul);
            batch_0[u_6] = score_1;
          }
        }
        is_unread_0 = (int) (!(mode_0 == 2));
        if (is_unread_0 > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_7 = 0; u_7 <= 7; ++u_7)
          {
            position_2 = positions_0[u_7];
            j_1 = ((position_2 < last) ? position_2 : last);
            candidate_value_0 = a[a_start + a_stride0 * i0_0 + j_1];
            bits_2 = as_uint(candidate_value_0);
            rank_2 = ((candidate_value_0 == candidate_value_0) ? ((2147483648ul > bits_2) ? bits_2 | 2147483648ul : (bits_2 ^ 4294967295ul) + 1ul) : 4294967295ul);
            tie_2 = (uint) (last - position_2 + 1);
            counts_2 = position_2 < row_length;
            score_2 = (counts_2 ? (ulong) (rank_2) << 32ul | (ulong) (tie_2) : 0ul);
            batch_0[u_7] = score_2;
          }
        }
        __attribute__((opencl_unroll_hint))
        for (int u_8 = 0; u_8 <= 7; ++u_8)
        {
          active = (int) (bar < batch_0[u_8]);
          if (active > 0)
          {
            wanted = 1;
            reserved = atomic_add(&(counters[64]), wanted);
            place = reserved - dropped;
            resume = ((2047 < place && start_0 + u_8 * 32 < resume) ? start_0 + u_8 * 32 : resume);
            has_room = (int) (place < 2048);
            if (has_room > 0)
              kept_scores[place] = batch_0[u_8];
          }
        }
        leaves_0 = ((resume < entries_0) ? 1 : 0);
        argred_leave_if(leaves_0);
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
      offered = counters[64] - dropped;
      to_sort = (((are_leaders_0 ? ((2 * kept < 1536) ? 2 * kept : 1536) : 1) < offered) ? ((offered < 2048) ? offered : 2048) : 0);
      padded = 1 << (((1 < to_sort) ? 1 : 0) + ((2 < to_sort) ? 1 : 0) + ((4 < to_sort) ? 1 : 0) + ((8 < to_sort) ? 1 : 0) + ((16 < to_sort) ? 1 : 0) + ((32 < to_sort) ? 1 : 0) + ((64 < to_sort) ? 1 : 0) + ((128 < to_sort) ? 1 : 0) + ((256 < to_sort) ? 1 : 0) + ((512 < to_sort) ? 1 : 0) + ((1024 < to_sort) ? 1 : 0));
      run = 1;
      distance = 1;
      __attribute__((opencl_unroll_hint(1)))
      for (int step_0 = 0; step_0 <= 1073741823; ++step_0)
      {
        flip = ((distance < run) ? distance : 2 * run - 1);
        n_pair_turn = ((padded >> 1) + 31 - item_0) >> 5;
        __attribute__((opencl_unroll_hint(1)))
        for (int pair_turn = 0; pair_turn < n_pair_turn; ++pair_turn)
        {
          pair = item_0 + pair_turn * 32;
          low = 2 * pair - (pair & distance - 1);
          high = low ^ flip;
          is_pair = (int) (high < to_sort);
          if (is_pair > 0)
          {
            entry = kept_scores[low];
            entry_0 = kept_scores[high];
            is_reversed = (int) (entry < entry_0);
            if (is_reversed > 0)
            {
              kept_scores[low] = entry_0;
              kept_scores[high] = entry;
            }
          }
        }
        run = ((1 < distance) ? run : 2 * run);
        distance = ((1 < distance) ? distance >> 1 : run);
        barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
        leaves_1 = ((padded < 2 * run) ? 1 : 0);
        argred_leave_if(leaves_1);
      }
      holds_1 = kept < to_sort;
      bar = (holds_1 ? kept_scores[kept - 1] + 18446744073709551615ul : bar);
      count_0 = ((kept < to_sort) ? kept : offered);
      dropped = dropped + offered - count_0;
      leaves_2 = ((offered < 2049) ? 1 : 0);
      argred_leave_if(leaves_2);
    }
    dropped = dropped + count_0;
    n_winner_turn = ((are_leaders_0 ? count_0 : 0) + 31 - item_0) >> 5;
    __attribute__((opencl_unroll_hint(1)))
    for (int winner_turn = 0; winner_turn < n_winner_turn; ++winner_turn)
    {
      winner = item_0 + winner_turn * 32;
      tie_3 = (int) (kept_scores[winner] & 4294967295ul);
      position_3 = last - (tie_3 - 1);
      winners[winner] = position_3 - (int) ((uint) (position_3) / (uint) (classes)) * classes;
    }
    mode_0 = 3;
    entries_0 = row_length - (classes - ((count_0 < classes) ? count_0 : classes)) * members;
    won = count_0;
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
    leaves_3 = ((!are_leaders_0) ? 1 : 0);
    argred_leave_if(leaves_3);
  }
  n_place_turn = (kept + 31 - item_0) >> 5;
  __attribute__((opencl_unroll_hint(1)))
  for (int place_turn = 0; place_turn < n_place_turn; ++place_turn)
  {
    place_0 = item_0 + place_turn * 32;
    tie_4 = (int) (kept_scores[place_0] & 4294967295ul);
    position_4 = last - (tie_4 - 1);
    j_2 = position_4;
    candidate_value_1 = a[a_start + a_stride0 * i0_0 + j_2];
    index[index_start + i0_0 * index_stride0 + place_0 * index_stride1] = (long) (position_4);
    if (0 < wants_value)
      value[value_start + i0_0 * value_stride0 + place_0 * value_stride1] = candidate_value_1;
  }
}
