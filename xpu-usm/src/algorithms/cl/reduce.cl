// Each group reduces `span` elements to one record. With KEY_BYTES it finds the least key, and with INDEXED also its
// first place; `invert` makes that the greatest. A NaN has the key 0 either way. Otherwise it sums.

#define WIDTH (16 / BYTES)
typedef union { uint4 raw; T at[WIDTH]; } Vector;

#ifndef KEY_BYTES
typedef T Record;
#define NOTHING 0
#define RECORD(x, index) (x)
#define MERGE(a, b) ((a) + (b))
#define MERGE_TILE(record, part) add_compensated(record, part, &lost)
#elif !INDEXED
typedef T Record;
#define NOTHING (~(T)0)
#define RECORD(x, index) ((T)(IS_NAN(x) ? 0 : to_total(x) ^ invert))
#define MERGE min
#else
typedef ulong2 Record;
#define NOTHING ((ulong2)(ULONG_MAX))
// The host turns the key back into the number, so only -0.0 may share its key with another.
#define KEY(x) to_total(KEY_KIND == FLOAT && (x) == SIGN ? 0 : (x))
#define RECORD(x, index) ((ulong2)(IS_NAN(x) ? (T)0 : (T)(KEY(x) ^ invert), index))
INLINE Record MERGE(Record a, Record b) { return b.x < a.x || (b.x == a.x && b.y < a.y) ? b : a; }
#endif
#ifndef MERGE_TILE
#define MERGE_TILE MERGE
#endif

#if GROUP == 1
KERNEL void reduce(global const T* source, ulong skip, ulong len, ulong span, ulong invert, global Record* records) {
    source += skip;
    ulong i = FIRST, end = END;
    Record record = NOTHING;
#ifdef KEY_BYTES
    for (; i < end; i++) record = MERGE(record, RECORD(source[i], i));
#else
    // Sums are taken in three levels, each of few terms, so that small floats are not lost against a large sum.
    JOIN(T, 16) even = 0;
    while (i + 32 <= end) {
        JOIN(T, 16) middle = 0;
        for (uint block = 0; block < 64 && i + 32 <= end; block++) {
            JOIN(T, 16) low = 0, high = 0;
            for (ulong stop = min(i + 2048, end); i + 32 <= stop; i += 32) {
                low += vload16(0, source + i);
                high += vload16(1, source + i);
            }
            middle += low + high;
        }
        even += middle;
    }
    JOIN(T, 4) quad = (even.lo.lo + even.lo.hi) + (even.hi.lo + even.hi.hi);
    for (; i < end; i++) record += source[i];
    record += (quad.x + quad.y) + (quad.z + quad.w);
#endif
    records[get_group_id(0)] = record;
}
#else
#define TILE (GROUP * ROWS * WIDTH)

INLINE uint4 load_once(global const uint4* from) {
#if LANES == 32
    uint x, y, z, w;
    __asm__ volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from));
    return (uint4)(x, y, z, w);
#else
    return *from;
#endif
}

KERNEL void reduce(global const T* source, ulong skip, ulong len, ulong span, ulong invert, global Record* records) {
    local Record room[GROUP];
    source += skip;
    // Where no scan needs the sums of spans, the groups take turns at tiles, which is kinder to the memory.
    ulong first = SINGLE_PASS ? (ulong)get_group_id(0) * TILE : FIRST, end = SINGLE_PASS ? len : END;
    ulong stride = SINGLE_PASS ? (ulong)get_num_groups(0) * TILE : TILE;
    Record record = NOTHING;
    T lost = 0;
    // Both loops merge in the same order, so a float sum does not depend on the view's alignment.
    for (; IS_ALIGNED(source) && first + TILE <= end; first += stride) {
        Vector rows[ROWS];
        global const uint4* from = (global const uint4*)(source + first) + ITEM;
        UNROLL for (uint r = 0; r < ROWS; r++) rows[r].raw = load_once(from + r * GROUP);
        Record part = NOTHING;
        UNROLL for (uint r = 0; r < ROWS; r++) {
            UNROLL for (uint k = 0; k < WIDTH; k++) {
                part = MERGE(part, RECORD(rows[r].at[k], first + (r * GROUP + ITEM) * WIDTH + k));
            }
        }
        record = MERGE_TILE(record, part);
    }
    for (; first < end; first += stride) {
        uint count = min(end - first, (ulong)TILE);
        Record part = NOTHING;
        for (uint row = ITEM * WIDTH; row < count; row += GROUP * WIDTH) {
            UNROLL for (uint k = 0; k < WIDTH; k++) {
                if (row + k < count) part = MERGE(part, RECORD(source[first + row + k], first + row + k));
            }
        }
        record = MERGE_TILE(record, part);
    }

    room[ITEM] = record;
    SYNC_GROUP();
    if (ITEM < 16) {
        for (uint i = ITEM + 16; i < GROUP; i += 16) record = MERGE(record, room[i]);
        room[ITEM] = record;
    }
    SYNC_GROUP();
    if (ITEM == 0) {
        for (uint i = 1; i < 16; i++) record = MERGE(record, room[i]);
        records[get_group_id(0)] = record;
    }
}
#endif
