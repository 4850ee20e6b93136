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

__kernel void __attribute__ ((reqd_work_group_size(32, 1, 1))) sieve_argmax_float32(__global float const *__restrict__ a, long const length, int const kept, int const slots, int const mode, int const entries, int const classes, int const members, int const class_step, int const member_step, int const piece_bits, __global int const *__restrict__ listed, __global float const *__restrict__ tops, int const bar_bits, __global long *__restrict__ index, long const index_start, long const index_stride0, long const index_stride1, __global float *__restrict__ value, long const value_start, long const value_stride0, long const value_stride1, int const wants_value, long const a_start, long const a_stride0)
{
  int added;
  int added_0;
  int added_1;
  int are_leaders;
  char are_leaders_0;
  int are_leaders_1;
  int are_many;
  int are_members;
  int are_members_0;
  ulong bar;
  ulong bar_0;
  int bar_bits_0;
  ulong batch[8];
  ulong batch_0[8];
  int better;
  int better_0;
  int better_1;
  uint bits;
  uint bits_0;
  uint bits_1;
  uint bits_2;
  int bucket;
  int bucket_0;
  int bucket_1;
  int bucket_2;
  int bucket_3;
  int bucket_bits;
  int buckets;
  int buckets_0;
  int buckets_1;
  int buckets_2;
  int buckets_3;
  float candidate_value;
  float candidate_value_0;
  float candidate_value_1;
  int count;
  __local int counts[32];
  char counts_0;
  char counts_1;
  int counts_2;
  char counts_3;
  char counts_4;
  int counts_5;
  int drawn;
  int drawn_0;
  int dropped;
  int e;
  int e_0;
  int e_1;
  int e_2;
  int e_3;
  int e_4;
  int e_5;
  int e_6;
  int entries_0;
  char exists;
  char exists_0;
  int first;
  int first_0;
  int first_1;
  long first_slot;
  long first_slot_0;
  char fits;
  int has_bucket;
  int has_bucket_0;
  int has_entries;
  int has_splitter;
  int has_splitter_0;
  ulong held[64];
  ulong held_0[64];
  char holds;
  char holds_0;
  char holds_1;
  int holds_any;
  int holds_any_0;
  int holds_any_1;
  int holds_any_2;
  int holds_any_3;
  int i0_0;
  int inside;
  int inside_0;
  int is_bucket;
  int is_bucket_0;
  int is_bucket_1;
  int is_bucket_2;
  int is_empty;
  int is_empty_0;
  int is_held;
  int is_held_0;
  int is_held_1;
  int is_held_2;
  int is_held_3;
  int is_kept;
  int is_kept_0;
  int is_unread;
  int is_unread_0;
  int item_0;
  int j_0;
  int j_1;
  int j_2;
  __local ulong kept_scores[2056];
  int last;
  ulong last_0;
  int leaves;
  int leaves_0;
  int leaves_1;
  int member;
  int member_0;
  int mode_0;
  int n_bits;
  int n_bits_0;
  int n_bits_1;
  int n_e_turn;
  int n_e_turn_0;
  int n_e_turn_1;
  int n_level;
  int n_level_0;
  int n_level_1;
  int n_pad_turn;
  int n_pad_turn_0;
  int n_pad_turn_1;
  int n_place_turn;
  int n_probe;
  int n_slot_turn;
  int n_turn;
  int n_turn_0;
  int n_turn_1;
  int n_turn_2;
  int n_turn_3;
  int n_winner_turn;
  int node;
  int node_0;
  int node_1;
  int node_2;
  int node_3;
  int node_4;
  int number;
  int number_0;
  int number_1;
  int number_2;
  int number_3;
  int number_4;
  int number_5;
  int number_6;
  int offered;
  __local int offers[1];
  int pad;
  int pad_0;
  int pad_1;
  int passed;
  char passes;
  int piece;
  int piece_0;
  int place;
  int place_0;
  int place_1;
  int place_2;
  int place_3;
  int place_4;
  int place_5;
  int place_6;
  int place_7;
  int places[64];
  int position;
  int position_0;
  int position_1;
  int position_2;
  int position_3;
  int position_4;
  int positions[8];
  int positions_0[8];
  uint rank;
  uint rank_0;
  uint rank_1;
  uint rank_2;
  int reserved;
  int reserved_0;
  int reserved_1;
  int reserved_2;
  int resume;
  long row;
  int row_length;
  int sampled;
  int sampled_0;
  ulong score;
  ulong score_0;
  ulong score_1;
  ulong score_2;
  ulong score_3;
  ulong score_4;
  ulong score_5;
  ulong score_6;
  ulong score_7;
  ulong score_8;
  int share;
  int share_0;
  int size;
  int slot;
  int slot_0;
  ulong splitter;
  ulong splitter_0;
  int spread;
  int start;
  int start_0;
  int start_1;
  int start_2;
  int step;
  __local short sums[32];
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
  int total_0;
  __local ulong tree[40];
  int turn_0;
  int turn_3;
  int turn_5;
  int turn_7;
  int wanted;
  int wanted_0;
  int wanted_1;
  int wanted_2;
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
  if (item_0 < 1)
    offers[0] = 0;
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
        piece = positions[u_0] >> piece_bits;
        turn_0 = (int) ((uint) (piece) / (uint) (winners_0));
        member = positions[u_0] - ((piece - turn_0) << piece_bits);
        inside = winners[piece - turn_0 * winners_0] + member * member_step;
        positions[u_0] = ((positions[u_0] < won * members) ? inside : positions[u_0] + row_length - entries_0);
      }
    }
    are_leaders = (int) (mode_0 == 2);
    if (are_leaders > 0)
    {
      __attribute__((opencl_unroll_hint))
      for (int u_1 = 0; u_1 <= 7; ++u_1)
      {
        first_slot = row * classes + start;
        number = listed[32 * u_1 + first_slot];
        exists = positions[u_1] < classes;
        number = (exists ? number : 0);
        position = number * member_step + ((positions[u_1] < classes) ? positions[u_1] : classes) * class_step;
        top = tops[32 * u_1 + first_slot];
        bits = as_uint(top);
        rank = ((top == top) ? ((2147483648ul > bits) ? bits | 2147483648ul : (bits ^ 4294967295ul) + 1ul) : 4294967295ul);
        tie = (uint) (last - position + 1);
        counts_0 = exists;
        score = (counts_0 ? (ulong) (rank) << 32ul | (ulong) (tie) : 0ul);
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
        counts_1 = position_0 < row_length;
        score_0 = (counts_1 ? (ulong) (rank_0) << 32ul | (ulong) (tie_0) : 0ul);
        batch[u_2] = score_0;
      }
    }
    __attribute__((opencl_unroll_hint))
    for (int u_3 = 0; u_3 <= 7; ++u_3)
    {
      slot_0 = start + u_3 * 32 & slots - 1;
      holds = kept_scores[slot_0] < batch[u_3];
      kept_scores[slot_0] = (holds ? batch[u_3] : kept_scores[slot_0]);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet */;
  bar_bits_0 = ((bar_bits < 5) ? bar_bits : 5);
  buckets = 1 << bar_bits_0;
  splitter = 0ul;
  has_splitter = (int) (item_0 < buckets - 1);
  if (has_splitter > 0)
  {
    sampled = (item_0 * slots >> bar_bits_0) + ((item_0 * 633 & 1023) * (slots >> bar_bits_0) >> 10);
    splitter = kept_scores[sampled];
    tree[item_0] = splitter;
  }
  n_pad_turn = (40 - item_0) >> 5;
  __attribute__((opencl_unroll_hint(1)))
  for (int pad_turn = 0; pad_turn < n_pad_turn; ++pad_turn)
  {
    pad = item_0 + pad_turn * 32;
    tree[buckets - 1 + pad] = 0ul;
  }
  if (item_0 < buckets)
    counts[item_0] = 0;
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_0 */;
  share = ((1 << 2 * bar_bits_0 >> 5 < 8) ? 8 : 1 << 2 * bar_bits_0 >> 5);
  number_0 = item_0 & buckets - 1;
  first = (item_0 >> bar_bits_0) * share;
  counts_2 = (int) (number_0 < buckets - 1 && first < buckets);
  if (counts_2 > 0)
  {
    better = 0;
    score_1 = tree[number_0];
    n_turn_0 = (int) ((uint) (share + 7) / 8U);
    __attribute__((opencl_unroll_hint(1)))
    for (int turn_1 = 0; turn_1 < n_turn_0; ++turn_1)
    {
      __attribute__((opencl_unroll_hint))
      for (int u_4 = 0; u_4 <= 7; ++u_4)
        better = better + ((score_1 < tree[u_4 + 8 * turn_1 + first]) ? 1 : 0);
    }
    added = better;
    atomic_add(&(counts[number_0]), added);
  }
  drawn = 0;
  is_empty = (int) (item_0 < buckets - 1 && !((ulong) (0ul) < splitter));
  if (is_empty > 0)
  {
    wanted = 1;
    reserved = atomic_add(&(counts[buckets - 1]), wanted);
    drawn = reserved;
  }
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_1 */;
  has_bucket = (int) (item_0 < buckets);
  if (has_bucket > 0)
  {
    place = ((item_0 < buckets - 1) ? counts[item_0] + drawn : item_0);
    place_0 = place + 1;
    n_bits = popcount((ulong) ((uint) ((place_0 & -place_0) - 1)));
    buckets_0 = 1 << bar_bits_0;
    node = ((place_0 < buckets_0) ? (place_0 + buckets_0) >> (n_bits + 1) : 0);
    tree[node] = splitter;
    counts[item_0] = 0;
  }
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_2 */;
  n_e_turn = (slots + 31 - item_0) >> 5;
  __attribute__((opencl_unroll_hint(1)))
  for (int e_turn = 0; e_turn < n_e_turn; ++e_turn)
  {
    e = item_0 + e_turn * 32;
    node_0 = 1;
    score_2 = kept_scores[e];
    n_level = bar_bits_0;
    __attribute__((opencl_unroll_hint(1)))
    for (int level = 0; level < n_level; ++level)
      node_0 = 2 * node_0 + ((score_2 < tree[node_0]) ? 1 : 0);
    bucket = node_0 - (1 << bar_bits_0);
    added_0 = 1;
    atomic_add(&(counts[bucket]), added_0);
  }
  total = 0;
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_3 */;
  is_bucket = (int) (0 < bar_bits_0 && item_0 < 1 << bar_bits_0);
  if (is_bucket > 0)
  {
    __attribute__((opencl_unroll_hint))
    for (int u_5 = 0; u_5 <= 15; ++u_5)
    {
      number_1 = (item_0 & -16) + u_5;
      total = total + ((item_0 < number_1) ? 0 : counts[number_1]);
    }
    sums[item_0] = (short) (total);
  }
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_4 */;
  is_bucket_0 = (int) (0 < bar_bits_0 && item_0 < 1 << bar_bits_0);
  if (is_bucket_0 > 0)
  {
    __attribute__((opencl_unroll_hint))
    for (int u_6 = 0; u_6 <= 1; ++u_6)
    {
      number_2 = u_6 * 16 + 15;
      total = total + ((number_2 < item_0) ? (int) (sums[number_2]) : 0);
    }
    counts[item_0] = total;
  }
  barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_5 */;
  bucket_0 = 0;
  step = 1 << bar_bits_0;
  n_probe = bar_bits_0;
  __attribute__((opencl_unroll_hint(1)))
  for (int probe = 0; probe < n_probe; ++probe)
  {
    step = step >> 1;
    bucket_0 = bucket_0 + ((counts[bucket_0 - 1 + step] < kept) ? step : 0);
  }
  place_1 = bucket_0 + 1;
  n_bits_0 = popcount((ulong) ((uint) ((place_1 & -place_1) - 1)));
  buckets_1 = 1 << bar_bits_0;
  node_1 = ((place_1 < buckets_1) ? (place_1 + buckets_1) >> (n_bits_0 + 1) : 0);
  last_0 = tree[node_1];
  bar_0 = 0ul;
  holds_0 = (ulong) (0ul) < last_0;
  bar_0 = (holds_0 ? last_0 + 18446744073709551615ul : bar_0);
  bar = bar_0;
  __attribute__((opencl_unroll_hint(1)))
  for (int list = 0; list <= 1073741823; ++list)
  {
    are_leaders_0 = mode_0 == 2;
    resume = ((item_0 < entries_0) ? item_0 : entries_0);
    __attribute__((opencl_unroll_hint(1)))
    for (int round = 0; round <= 1073741823; ++round)
    {
      first_0 = resume;
      resume = entries_0;
      n_turn_1 = (int) ((uint) (entries_0 - first_0 + 255) / 256U);
      __attribute__((opencl_unroll_hint(1)))
      for (int turn_2 = 0; turn_2 < n_turn_1; ++turn_2)
      {
        start_0 = first_0 + turn_2 * 256;
        __attribute__((opencl_unroll_hint))
        for (int u_7 = 0; u_7 <= 7; ++u_7)
          positions_0[u_7] = start_0 + u_7 * 32;
        are_members_0 = (int) (mode_0 == 3);
        if (are_members_0 > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_8 = 0; u_8 <= 7; ++u_8)
          {
            winners_1 = ((won < 1) ? 1 : won);
            piece_0 = positions_0[u_8] >> piece_bits;
            turn_3 = (int) ((uint) (piece_0) / (uint) (winners_1));
            member_0 = positions_0[u_8] - ((piece_0 - turn_3) << piece_bits);
            inside_0 = winners[piece_0 - turn_3 * winners_1] + member_0 * member_step;
            positions_0[u_8] = ((positions_0[u_8] < won * members) ? inside_0 : positions_0[u_8] + row_length - entries_0);
          }
        }
        are_leaders_1 = (int) (mode_0 == 2);
        if (are_leaders_1 > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_9 = 0; u_9 <= 7; ++u_9)
          {
            first_slot_0 = row * classes + start_0;
            number_3 = listed[32 * u_9 + first_slot_0];
            exists_0 = positions_0[u_9] < classes;
            number_3 = (exists_0 ? number_3 : 0);
            position_1 = number_3 * member_step + ((positions_0[u_9] < classes) ? positions_0[u_9] : classes) * class_step;
            top_0 = tops[32 * u_9 + first_slot_0];
            bits_1 = as_uint(top_0);
            rank_1 = ((top_0 == top_0) ? ((2147483648ul > bits_1) ? bits_1 | 2147483648ul : (bits_1 ^ 4294967295ul) + 1ul) : 4294967295ul);
            tie_1 = (uint) (last - position_1 + 1);
            counts_3 = exists_0;
            score_3 = (counts_3 ? (ulong) (rank_1) << 32ul | (ulong) (tie_1) : 0ul);
            batch_0[u_9] = score_3;
          }
        }
        is_unread_0 = (int) (!(mode_0 == 2));
        if (is_unread_0 > 0)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_10 = 0; u_10 <= 7; ++u_10)
          {
            position_2 = positions_0[u_10];
            j_1 = ((position_2 < last) ? position_2 : last);
            candidate_value_0 = a[a_start + a_stride0 * i0_0 + j_1];
            bits_2 = as_uint(candidate_value_0);
            rank_2 = ((candidate_value_0 == candidate_value_0) ? ((2147483648ul > bits_2) ? bits_2 | 2147483648ul : (bits_2 ^ 4294967295ul) + 1ul) : 4294967295ul);
            tie_2 = (uint) (last - position_2 + 1);
            counts_4 = position_2 < row_length;
            score_4 = (counts_4 ? (ulong) (rank_2) << 32ul | (ulong) (tie_2) : 0ul);
            batch_0[u_10] = score_4;
          }
        }
        passed = 0;
        __attribute__((opencl_unroll_hint))
        for (int u_11 = 0; u_11 <= 7; ++u_11)
          passed = passed + ((bar < batch_0[u_11]) ? 1 : 0);
        has_entries = (int) (0 < passed);
        if (has_entries > 0)
        {
          wanted_0 = passed;
          reserved_0 = atomic_add(&(offers[0]), wanted_0);
          place_2 = reserved_0 - dropped;
          __attribute__((opencl_unroll_hint))
          for (int u_12 = 0; u_12 <= 7; ++u_12)
          {
            passes = bar < batch_0[u_12];
            fits = passes && place_2 < 2048;
            if (fits)
              kept_scores[place_2] = batch_0[u_12];
            resume = ((passes && !fits) ? ((resume < start_0 + u_12 * 32) ? resume : start_0 + u_12 * 32) : resume);
            place_2 = place_2 + (passes ? 1 : 0);
          }
        }
        leaves = ((resume < entries_0) ? 1 : 0);
        argred_leave_if(leaves);
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_6 */;
      offered = offers[0] - dropped;
      to_sort = (((are_leaders_0 ? ((2 * kept < 1536) ? 2 * kept : 1536) : 1) < offered) ? ((offered < 2048) ? offered : 2048) : 0);
      bucket_bits = 0;
      are_many = (int) (64 < to_sort);
      if (are_many > 0)
        bucket_bits = (((int) ((uint) (2 * (((1 < to_sort) ? 1 : 0) + ((2 < to_sort) ? 1 : 0) + ((4 < to_sort) ? 1 : 0) + ((8 < to_sort) ? 1 : 0) + ((16 < to_sort) ? 1 : 0) + ((32 < to_sort) ? 1 : 0) + ((64 < to_sort) ? 1 : 0) + ((128 < to_sort) ? 1 : 0) + ((256 < to_sort) ? 1 : 0) + ((512 < to_sort) ? 1 : 0) + ((1024 < to_sort) ? 1 : 0))) / 3U) < 5) ? (int) ((uint) (2 * (((1 < to_sort) ? 1 : 0) + ((2 < to_sort) ? 1 : 0) + ((4 < to_sort) ? 1 : 0) + ((8 < to_sort) ? 1 : 0) + ((16 < to_sort) ? 1 : 0) + ((32 < to_sort) ? 1 : 0) + ((64 < to_sort) ? 1 : 0) + ((128 < to_sort) ? 1 : 0) + ((256 < to_sort) ? 1 : 0) + ((512 < to_sort) ? 1 : 0) + ((1024 < to_sort) ? 1 : 0))) / 3U) : 5);
      spread = ((0 < bucket_bits) ? to_sort : 0);
      __attribute__((opencl_unroll_hint(1)))
      for (int u_13 = 0; u_13 <= 63; ++u_13)
        places[u_13] = 0;
      n_pad_turn_0 = (((0 < to_sort) ? 8 : 0) + 31 - item_0) >> 5;
      __attribute__((opencl_unroll_hint(1)))
      for (int pad_turn_0 = 0; pad_turn_0 < n_pad_turn_0; ++pad_turn_0)
      {
        pad_0 = item_0 + pad_turn_0 * 32;
        kept_scores[pad_0 + to_sort] = 0ul;
      }
      buckets_2 = 1 << bucket_bits;
      splitter_0 = 0ul;
      has_splitter_0 = (int) (item_0 < buckets_2 - 1);
      if (has_splitter_0 > 0)
      {
        sampled_0 = (item_0 * to_sort >> bucket_bits) + ((item_0 * 633 & 1023) * (to_sort >> bucket_bits) >> 10);
        splitter_0 = kept_scores[sampled_0];
        tree[item_0] = splitter_0;
      }
      n_pad_turn_1 = (40 - item_0) >> 5;
      __attribute__((opencl_unroll_hint(1)))
      for (int pad_turn_1 = 0; pad_turn_1 < n_pad_turn_1; ++pad_turn_1)
      {
        pad_1 = item_0 + pad_turn_1 * 32;
        tree[buckets_2 - 1 + pad_1] = 0ul;
      }
      if (item_0 < buckets_2)
        counts[item_0] = 0;
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_7 */;
      share_0 = ((1 << 2 * bucket_bits >> 5 < 8) ? 8 : 1 << 2 * bucket_bits >> 5);
      number_4 = item_0 & buckets_2 - 1;
      first_1 = (item_0 >> bucket_bits) * share_0;
      counts_5 = (int) (number_4 < buckets_2 - 1 && first_1 < buckets_2);
      if (counts_5 > 0)
      {
        better_0 = 0;
        score_5 = tree[number_4];
        n_turn_2 = (int) ((uint) (share_0 + 7) / 8U);
        __attribute__((opencl_unroll_hint(1)))
        for (int turn_4 = 0; turn_4 < n_turn_2; ++turn_4)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_14 = 0; u_14 <= 7; ++u_14)
            better_0 = better_0 + ((score_5 < tree[u_14 + 8 * turn_4 + first_1]) ? 1 : 0);
        }
        added_1 = better_0;
        atomic_add(&(counts[number_4]), added_1);
      }
      drawn_0 = 0;
      is_empty_0 = (int) (item_0 < buckets_2 - 1 && !((ulong) (0ul) < splitter_0));
      if (is_empty_0 > 0)
      {
        wanted_1 = 1;
        reserved_1 = atomic_add(&(counts[buckets_2 - 1]), wanted_1);
        drawn_0 = reserved_1;
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_8 */;
      has_bucket_0 = (int) (item_0 < buckets_2);
      if (has_bucket_0 > 0)
      {
        place_3 = ((item_0 < buckets_2 - 1) ? counts[item_0] + drawn_0 : item_0);
        place_4 = place_3 + 1;
        n_bits_1 = popcount((ulong) ((uint) ((place_4 & -place_4) - 1)));
        buckets_3 = 1 << bucket_bits;
        node_2 = ((place_4 < buckets_3) ? (place_4 + buckets_3) >> (n_bits_1 + 1) : 0);
        tree[node_2] = splitter_0;
        counts[item_0] = 0;
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_9 */;
      n_e_turn_0 = (spread + 31 - item_0) >> 5;
      __attribute__((opencl_unroll_hint(1)))
      for (int e_turn_0 = 0; e_turn_0 < n_e_turn_0; ++e_turn_0)
      {
        e_0 = item_0 + e_turn_0 * 32;
        node_3 = 1;
        score_6 = kept_scores[e_0];
        n_level_0 = bucket_bits;
        __attribute__((opencl_unroll_hint(1)))
        for (int level_0 = 0; level_0 < n_level_0; ++level_0)
          node_3 = 2 * node_3 + ((score_6 < tree[node_3]) ? 1 : 0);
        bucket_1 = node_3 - (1 << bucket_bits);
        wanted_2 = 1;
        reserved_2 = atomic_add(&(counts[bucket_1]), wanted_2);
        turn_5 = e_0 >> 5;
        place_5 = reserved_2 * 32 + bucket_1;
        places[turn_5] = place_5;
      }
      total_0 = 0;
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_10 */;
      is_bucket_1 = (int) (0 < bucket_bits && item_0 < 1 << bucket_bits);
      if (is_bucket_1 > 0)
      {
        __attribute__((opencl_unroll_hint))
        for (int u_15 = 0; u_15 <= 15; ++u_15)
        {
          number_5 = (item_0 & -16) + u_15;
          total_0 = total_0 + ((item_0 < number_5) ? 0 : counts[number_5]);
        }
        sums[item_0] = (short) (total_0);
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_11 */;
      is_bucket_2 = (int) (0 < bucket_bits && item_0 < 1 << bucket_bits);
      if (is_bucket_2 > 0)
      {
        __attribute__((opencl_unroll_hint))
        for (int u_16 = 0; u_16 <= 1; ++u_16)
        {
          number_6 = u_16 * 16 + 15;
          total_0 = total_0 + ((number_6 < item_0) ? (int) (sums[number_6]) : 0);
        }
        counts[item_0] = total_0;
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_12 */;
      holds_any = (int) (item_0 < spread);
      if (holds_any > 0)
      {
        __attribute__((opencl_unroll_hint(1)))
        for (int u_17 = 0; u_17 <= 63; ++u_17)
        {
          e_1 = item_0 + u_17 * 32;
          is_held = (int) (e_1 < spread);
          if (is_held > 0)
          {
            bucket_2 = places[u_17] & 31;
            start_1 = ((0 < bucket_2) ? counts[((bucket_2 - 1 < 0) ? 0 : bucket_2 - 1)] : 0);
            places[u_17] = start_1 + (places[u_17] >> 5);
          }
        }
      }
      __attribute__((opencl_unroll_hint(1)))
      for (int u_18 = 0; u_18 <= 63; ++u_18)
        held[u_18] = 0ul;
      holds_any_0 = (int) (item_0 < spread);
      if (holds_any_0 > 0)
      {
        __attribute__((opencl_unroll_hint(1)))
        for (int u_19 = 0; u_19 <= 63; ++u_19)
        {
          e_2 = item_0 + u_19 * 32;
          is_held_0 = (int) (e_2 < spread);
          if (is_held_0 > 0)
            held[u_19] = kept_scores[e_2];
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_13 */;
      holds_any_1 = (int) (item_0 < spread);
      if (holds_any_1 > 0)
      {
        __attribute__((opencl_unroll_hint(1)))
        for (int u_20 = 0; u_20 <= 63; ++u_20)
        {
          e_3 = item_0 + u_20 * 32;
          is_held_1 = (int) (e_3 < spread);
          if (is_held_1 > 0)
          {
            is_kept = (int) (places[u_20] < 2048);
            if (is_kept > 0)
              kept_scores[places[u_20]] = held[u_20];
          }
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_14 */;
      n_e_turn_1 = (to_sort + 31 - item_0) >> 5;
      __attribute__((opencl_unroll_hint(1)))
      for (int e_turn_1 = 0; e_turn_1 < n_e_turn_1; ++e_turn_1)
      {
        e_4 = item_0 + e_turn_1 * 32;
        node_4 = 1;
        score_7 = kept_scores[e_4];
        n_level_1 = bucket_bits;
        __attribute__((opencl_unroll_hint(1)))
        for (int level_1 = 0; level_1 < n_level_1; ++level_1)
          node_4 = 2 * node_4 + ((score_7 < tree[node_4]) ? 1 : 0);
        bucket_3 = node_4 - (1 << bucket_bits);
        start_2 = ((0 < bucket_3) ? counts[((bucket_3 - 1 < 0) ? 0 : bucket_3 - 1)] : 0);
        size = ((start_2 < kept) ? ((0 < bucket_bits) ? counts[bucket_3] : to_sort) - start_2 : 0);
        better_1 = 0;
        score_8 = kept_scores[e_4];
        n_turn_3 = (int) ((uint) (size + 7) / 8U);
        __attribute__((opencl_unroll_hint(1)))
        for (int turn_6 = 0; turn_6 < n_turn_3; ++turn_6)
        {
          __attribute__((opencl_unroll_hint))
          for (int u_21 = 0; u_21 <= 7; ++u_21)
            better_1 = better_1 + ((score_8 < kept_scores[u_21 + 8 * turn_6 + start_2]) ? 1 : 0);
        }
        turn_7 = e_4 >> 5;
        place_6 = start_2 + better_1;
        places[turn_7] = place_6;
      }
      __attribute__((opencl_unroll_hint(1)))
      for (int u_22 = 0; u_22 <= 63; ++u_22)
        held_0[u_22] = 0ul;
      holds_any_2 = (int) (item_0 < to_sort);
      if (holds_any_2 > 0)
      {
        __attribute__((opencl_unroll_hint(1)))
        for (int u_23 = 0; u_23 <= 63; ++u_23)
        {
          e_5 = item_0 + u_23 * 32;
          is_held_2 = (int) (e_5 < to_sort);
          if (is_held_2 > 0)
            held_0[u_23] = kept_scores[e_5];
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_15 */;
      holds_any_3 = (int) (item_0 < to_sort);
      if (holds_any_3 > 0)
      {
        __attribute__((opencl_unroll_hint(1)))
        for (int u_24 = 0; u_24 <= 63; ++u_24)
        {
          e_6 = item_0 + u_24 * 32;
          is_held_3 = (int) (e_6 < to_sort);
          if (is_held_3 > 0)
          {
            is_kept_0 = (int) (places[u_24] < kept);
            if (is_kept_0 > 0)
              kept_scores[places[u_24]] = held_0[u_24];
          }
        }
      }
      barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_16 */;
      holds_1 = kept < to_sort;
      bar = (holds_1 ? kept_scores[kept - 1] + 18446744073709551615ul : bar);
      count = ((kept < to_sort) ? kept : offered);
      dropped = dropped + offered - count;
      leaves_0 = ((offered < 2049) ? 1 : 0);
      argred_leave_if(leaves_0);
    }
    dropped = dropped + count;
    n_winner_turn = ((are_leaders_0 ? count : 0) + 31 - item_0) >> 5;
    __attribute__((opencl_unroll_hint(1)))
    for (int winner_turn = 0; winner_turn < n_winner_turn; ++winner_turn)
    {
      winner = item_0 + winner_turn * 32;
      tie_3 = (int) (kept_scores[winner] & 4294967295ul);
      position_3 = last - (tie_3 - 1);
      winners[winner] = ((1 < class_step) ? position_3 & -members : position_3 - (int) ((uint) (position_3) / (uint) (classes)) * classes);
    }
    mode_0 = 3;
    entries_0 = row_length - (classes - ((count < classes) ? count : classes)) * members;
    won = count;
    barrier(CLK_LOCAL_MEM_FENCE) /* Barrier inserted due to meet_17 */;
    leaves_1 = ((!are_leaders_0) ? 1 : 0);
    argred_leave_if(leaves_1);
  }
  n_place_turn = (kept + 31 - item_0) >> 5;
  __attribute__((opencl_unroll_hint(1)))
  for (int place_turn = 0; place_turn < n_place_turn; ++place_turn)
  {
    place_7 = item_0 + place_turn * 32;
    tie_4 = (int) (kept_scores[place_7] & 4294967295ul);
    position_4 = last - (tie_4 - 1);
    j_2 = position_4;
    candidate_value_1 = a[a_start + a_stride0 * i0_0 + j_2];
    index[index_start + i0_0 * index_stride0 + place_7 * index_stride1] = (long) (position_4);
    if (0 < wants_value)
      value[value_start + i0_0 * value_stride0 + place_7 * value_stride1] = candidate_value_1;
  }
}
