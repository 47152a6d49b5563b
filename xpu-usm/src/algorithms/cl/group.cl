// Sums across a team, which is LANES work-items, and across a group. All of its work-items must make each call.

#define TEAMS (GROUP / LANES)
#define LANE (ITEM % LANES)

INLINE uint shuffle_word(uint word, uint lane) {
#if LANES == 32
    __asm__ volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(word) : "r"(lane));
#elif LANES == 16
    word = intel_sub_group_shuffle(word, lane % 16);
#endif
    return word;
}

// The `x` of another lane, whose number wraps.
INLINE T of_lane(T x, uint lane) {
#if BYTES == 8
    return JOIN(as_, T)((uint2)(shuffle_word(as_uint2(x).x, lane), shuffle_word(as_uint2(x).y, lane)));
#elif BYTES == 4
    return JOIN(as_, T)(shuffle_word(as_uint(x), lane));
#else
    return shuffle_word(x, lane);
#endif
}

// The sum of `x` over the lanes before this one.
INLINE T scan_team(T x, T* total) {
    UNROLL for (uint step = 1; step < LANES; step *= 2) {
        T other = of_lane(x, LANE - step);
        if (LANE >= step) x += other;
    }
    *total = of_lane(x, LANES - 1);
    T before = of_lane(x, LANE - 1);
    return LANE ? before : (T)0;
}

// Few teams add up each other's sums. Many do that in two levels, 16 to a band.
#define BANDS (TEAMS > 32 ? TEAMS / 16 : 0)
#define SCAN_ROOM (TEAMS + BANDS)

// The sum of `x`, which a team's lanes agree on, over the teams before this one.
// `room` has SCAN_ROOM elements, and is in use until the next barrier.
INLINE T scan_teams(T x, T* total, local T* room) {
    uint team = ITEM / LANES;
    if (LANE == 0) room[team] = x;
    SYNC_GROUP();
    T before = 0, sum = 0;
#if BANDS
    for (uint i = team / 16 * 16; i < team; i++) before += room[i];
    if (team % 16 == 15 && LANE == 0) room[TEAMS + team / 16] = before + x;
    SYNC_GROUP();
    for (uint band = 0; band < BANDS; band++) {
        if (band == team / 16) before += sum;
        sum += room[TEAMS + band];
    }
#else
    UNROLL for (uint i = 0; i < TEAMS; i++) {
        if (i == team) before = sum;
        sum += room[i];
    }
#endif
    *total = sum;
    return before;
}

// The sum of `x` over the work-items before this one.
INLINE T scan_group(T x, T* total, local T* room) {
    T team_total, before = scan_team(x, &team_total);
    return scan_teams(team_total, total, room) + before;
}

#if LANES == 32
INLINE uint ballot(bool vote) {
    uint lanes;
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
                 : "=r"(lanes) : "r"((uint)vote));
    return lanes;
}

// Groups signal each other in single words that hold both a state and a value, so no fence is needed.
INLINE uint peek_4(global const uint* slot) {
    uint word;
    __asm__ volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(slot) : "memory");
    return word;
}

INLINE ulong peek_8(global const ulong* slot) {
    ulong word;
    __asm__ volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(slot) : "memory");
    return word;
}

INLINE void post_4(global uint* slot, uint word) {
    __asm__ volatile("st.relaxed.gpu.global.u32 [%0], %1;" : : "l"(slot), "r"(word) : "memory");
}

INLINE void post_8(global ulong* slot, ulong word) {
    __asm__ volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(slot), "l"(word) : "memory");
}
#endif
