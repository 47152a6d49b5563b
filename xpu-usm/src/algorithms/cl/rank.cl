// How a group ranks a tile of keys by the byte at `shift`, which both sorts of tiles begin with. `T` holds a position,
// and a group has one work-item for each of the 256 digits.

#define TILE (GROUP * ROWS)
#define DIGIT(bits) ((uint)(to_ordered(bits) >> shift) & 255)
#if VALUE_BYTES
#define Value BITS(VALUE_BYTES)
#else
#define Value uchar
#endif

// A crew ranks consecutive keys, a row at a time, with counters of its own.
#if LANES == 32
#define CREW 32
#else
#define CREW 16
#endif
#define CREWS (GROUP / CREW)
// Drivers for CPUs take long to compile unrolled barriers.
#if LANES == 1
#define ROW_LOOP _Pragma("unroll 1")
#else
#define ROW_LOOP UNROLL
#endif
#define SEAT (ITEM % CREW)

#if LANES == 32
#define SYNC_CREW() __asm__ volatile("bar.warp.sync -1;" : : : "memory")
#elif LANES == 16
#define SYNC_CREW() sub_group_barrier(CLK_LOCAL_MEM_FENCE)
#else
#define SYNC_CREW() SYNC_GROUP()
#endif

// Advances the digit's counter for each key of the crew's row, in order, and gives this key's turn.
INLINE uint take_turn(local uint* counters, uint digit) {
#if LANES == 32
    // One vote for each bit finds the lanes that have this digit. A lane without the bit negates the votes. As a
    // multiplication by a -1 that the compiler cannot see, that runs beside the logic unit, which is the bottleneck.
    uint peers = UINT_MAX, minus_one = -(uint)get_num_groups(1);
    UNROLL for (uint bit = 0; bit < 8; bit++) {
        uint alike;
        __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1;"
                         "  @!p mad.lo.s32 %0, %0, %2, %2; }"
                         : "=r"(alike) : "r"(digit & 1 << bit), "r"(minus_one));
        peers &= alike;
    }
    uint turn = counters[digit] + popcount(peers & ((1u << SEAT) - 1));
    SYNC_CREW();
    if (!(peers & ~1u << SEAT)) counters[digit] = turn + 1;
    SYNC_CREW();
    return turn;
#else
    // The upper half of a counter collects the seats that have its digit.
    atomic_or(counters + digit, 0x10000u << SEAT);
    SYNC_CREW();
    uint word = counters[digit], turn = (word & 0xffff) + popcount(word & ((0x10000u << SEAT) - 0x10000));
    SYNC_CREW();
    if (word >> 16 >> SEAT == 1) counters[digit] = turn + 1;
    SYNC_CREW();
    return turn;
#endif
}

// How many of the tile's keys have this work-item's digit.
INLINE uint total_of_digit(local uint (*counters)[256]) {
    uint total = 0;
    UNROLL for (uint crew = 0; crew < CREWS; crew++) total += counters[crew][ITEM];
    return total;
}

// Replaces each crew's count of this work-item's digit with its first turn. The digit's keys begin at `start`.
INLINE void deal_turns(local uint (*counters)[256], uint start) {
    UNROLL for (uint crew = 0; crew < CREWS; crew++) {
        uint in_crew = counters[crew][ITEM];
        counters[crew][ITEM] = start;
        start += in_crew;
    }
}
