// Copies `len` words, in rows of `width` that start a stride apart on each side.

KERNEL void rectangle(global const T* source, ulong source_skip, global T* target, ulong target_skip, ulong len,
                      ulong span, ulong width, ulong source_stride, ulong target_stride) {
    // Division is slow, so a work-item finds its place once, and then steps.
    ulong i = FIRST + ITEM, row = i / width, column = i % width, down = GROUP / width, across = GROUP % width;
    for (ulong end = END; i < end; i += GROUP) {
        target[target_skip + row * target_stride + column] = source[source_skip + row * source_stride + column];
        row += down;
        column += across;
        if (column >= width) column -= width, row++;
    }
}
