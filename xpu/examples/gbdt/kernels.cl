// `order` lists the rows node by node. A chunk is a stretch of it within one node: (start, end, node, unused).
// A cell is one bin of one feature, and a histogram has CELLS of them.

#define CELLS (FEATURES * BINS)
#define FOR_CHUNK(i, chunk) for (uint i = chunk.x + get_local_id(0); i < chunk.y; i += get_local_size(0))

// Over (row, feature): the number of the feature's cuts that the value reaches.
kernel void quantize(global const float* features, global const float* cuts, global uchar* bins) {
    size_t row = get_global_id(0), feature = get_global_id(1);
    float value = features[feature * get_global_size(0) + row];
    uint bin = 0;
    for (uint step = BINS / 2; step; step /= 2) bin += value >= cuts[feature * BINS + bin + step] ? step : 0;
    bins[row * FEATURES + feature] = bin;
}

// Over rows.
kernel void differentiate(global const int* predictions, global const int* labels, global int* gradients,
                          global long* losses) {
    size_t row = get_global_id(0);
    int error = predictions[row] - labels[row];
    gradients[row] = clamp(error, -MAX_GRADIENT, MAX_GRADIENT);
    losses[row] = (long)error * error;
}

#if WIDTH == 1
#define ADD(cell, value) (*(cell) += (value))
#else
#define ADD atomic_add
#endif

// A group for each chunk: its sum of gradients and its number of rows, in each cell.
kernel void tally(global const uint4* chunks, global const uint* order, global const uchar* bins,
                  global const int* gradients, global int2* tallies) {
    local int sums[CELLS], counts[CELLS];
    for (uint cell = get_local_id(0); cell < CELLS; cell += WIDTH) sums[cell] = counts[cell] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint4 chunk = chunks[get_group_id(0)];
    FOR_CHUNK(i, chunk) {
        uint row = order[i];
        int gradient = gradients[row];
        for (uint feature = 0; feature < FEATURES; feature++) {
            uint cell = feature * BINS + bins[row * FEATURES + feature];
            ADD(sums + cell, gradient);
            ADD(counts + cell, 1);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint cell = get_local_id(0); cell < CELLS; cell += WIDTH) {
        tallies[get_group_id(0) * CELLS + cell] = (int2)(sums[cell], counts[cell]);
    }
}

// Over (cell, node): the sums of the node's chunks, which are those from its `firsts` to the next node's.
kernel void merge(global const uint* firsts, global const int2* tallies, global long* sums, global long* counts) {
    size_t cell = get_global_id(0), node = get_global_id(1);
    long2 total = 0;
    for (size_t chunk = firsts[node]; chunk < firsts[node + 1]; chunk++) {
        total += convert_long2(tallies[chunk * CELLS + cell]);
    }
    sums[node * CELLS + cell] = total.x;
    counts[node * CELLS + cell] = total.y;
}

long score(long2 side) { return side.x * (side.x * 256 / (side.y + LAMBDA)); }

// Over the cells of all nodes, after exclusive scans: what goes left of a split after this bin, and the split's score.
kernel void rate(global const long* sums, global const long* counts, global long2* lefts, global long* scores) {
    size_t cell = get_global_id(0), first = cell - cell % BINS;
    long2 before = (long2)(sums[first], counts[first]);
    long2 left = (long2)(sums[cell + 1], counts[cell + 1]) - before;
    long2 right = (long2)(sums[first + BINS], counts[first + BINS]) - before - left;
    lefts[cell] = left;
    scores[cell] = score(left) + score(right);
}

// A group for each chunk. A split is (feature, bin).
kernel void route(global const uint4* chunks, global const uint* order, global const uchar* bins,
                  global const uint2* splits, global uchar* goes_left) {
    uint4 chunk = chunks[get_group_id(0)];
    uint2 split = splits[chunk.z];
    FOR_CHUNK(i, chunk) goes_left[i] = bins[order[i] * FEATURES + split.x] <= split.y;
}

// A group for each chunk.
kernel void predict(global const uint4* chunks, global const uint* order, global const int* leaves,
                    global int* predictions) {
    uint4 chunk = chunks[get_group_id(0)];
    FOR_CHUNK(i, chunk) predictions[order[i]] += leaves[chunk.z];
}
