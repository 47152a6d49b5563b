// The peers of `language.rs`, built with the compiler's default options.

struct Vec3 { float x, y, z; };
__device__ Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ Vec3 operator-(Vec3 a) { return {-a.x, -a.y, -a.z}; }
__device__ Vec3 operator*(Vec3 a, Vec3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
__device__ Vec3 operator*(Vec3 a, float f) { return {a.x * f, a.y * f, a.z * f}; }
__device__ float dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ Vec3 unit(Vec3 a) { return a * (1 / sqrtf(dot(a, a))); }
__device__ Vec3 reflected(Vec3 a, Vec3 normal) { return a - normal * (2 * dot(a, normal)); }

struct Random {
    unsigned state;
    __device__ float fraction() {
        state ^= state << 13, state ^= state >> 17, state ^= state << 5;
        return (state >> 8) / 16777216.0f;
    }
    __device__ Vec3 direction() {
        for (;;) {
            Vec3 point = Vec3{fraction(), fraction(), fraction()} * 2 - Vec3{1, 1, 1};
            if (dot(point, point) >= 1e-6f && dot(point, point) < 1) return unit(point);
        }
    }
};

struct __align__(16) Sphere { Vec3 centre; float radius; Vec3 colour; float finish; };

__device__ Vec3 light_along(Vec3 origin, Vec3 direction, const Sphere* __restrict__ spheres, int count, Random& random) {
    Vec3 filter = {1, 1, 1};
    for (int bounce = 0; bounce < 12; bounce++) {
        float nearest = 1.0f / 0.0f;
        int found = -1;
        for (int i = 0; i < count; i++) {
            Sphere sphere = spheres[i];
            Vec3 to_centre = sphere.centre - origin;
            float along = dot(to_centre, direction), square = along * along + (sphere.radius * sphere.radius - dot(to_centre, to_centre));
            if (square < 0) continue;
            float root = sqrtf(square), distance = along - root > 1e-2f ? along - root : along + root;
            if (distance > 1e-2f && distance < nearest) nearest = distance, found = i;
        }
        if (found < 0) return filter * (Vec3{1, 1, 1} - Vec3{0.25f, 0.15f, 0} * (direction.y + 1));
        Sphere sphere = spheres[found];
        origin = origin + direction * nearest;
        Vec3 normal = (origin - sphere.centre) * (1 / sphere.radius);
        if (sphere.finish < 0) {
            direction = normal + random.direction() * 0.999f, filter = filter * sphere.colour;
        } else if (sphere.finish <= 1) {
            direction = reflected(direction, normal) + random.direction() * sphere.finish, filter = filter * sphere.colour;
            if (!(dot(direction, normal) > 0)) break;
        } else {
            float index = sphere.finish, ratio = 1 / index;
            if (dot(direction, normal) > 0) normal = -normal, ratio = index;
            float cosine = -dot(direction, normal), head_on = (1 - index) / (1 + index), rest = 1 - cosine;
            float inside = 1 - ratio * ratio * (1 - cosine * cosine);
            head_on *= head_on;
            bool reflects = inside < 0 || random.fraction() < head_on + (1 - head_on) * (rest * rest * rest * rest * rest);
            direction = reflects ? reflected(direction, normal) : direction * ratio + normal * (ratio * cosine - sqrtf(inside));
        }
        direction = unit(direction);
    }
    return {0, 0, 0};
}

extern "C" __global__ void render(unsigned char* pixels, const Sphere* __restrict__ spheres, int count, uint3 camera) {
    unsigned number = blockIdx.x * blockDim.x + threadIdx.x, width = camera.x, seed = number * 0x9e3779b9u;
    Random random = {(seed << 15 | seed >> 17) * 0x85ebca6bu | 1};
    float x = number % width - width / 2.0f, y = camera.y / 2.0f - number / width;
    Vec3 total = {0, 0, 0};
    for (unsigned sample = 0; sample < camera.z; sample++) {
        Vec3 aim = {x + random.fraction(), y + random.fraction() - 0.15f * width, -1.2f * width};
        total = total + light_along({0, 2.2f, 10}, unit(aim), spheres, count, random);
    }
    float light[] = {total.x, total.y, total.z};
    for (int k = 0; k < 3; k++) pixels[3 * number + k] = fminf(sqrtf(light[k] / camera.z) * 256, 255);
}

#define REPEATED(name, function) \
    extern "C" __global__ void name(float* values, unsigned rounds) { \
        float &value = values[blockIdx.x * blockDim.x + threadIdx.x], x = value, sum = 0; \
        for (unsigned round = 0; round < rounds; round++) sum += function(x), x += 0.001f; \
        value = sum; \
    }
REPEATED(repeated_exp, expf)
REPEATED(repeated_ln, logf)
REPEATED(repeated_sin, sinf)

// A block of 256 keeps its row of 4,096 in registers.
#define EACH _Pragma("unroll") for (int k = 0; k < 4; k++)
#define ROW(rows) rows[blockIdx.x * 1024 + threadIdx.x + 256 * k]

template <typename Join> __device__ float over_block(float value, float* room, Join join) {
    for (int gap = 16; gap; gap /= 2) value = join(value, __shfl_xor_sync(~0u, value, gap));
    if (threadIdx.x % 32 == 0) room[threadIdx.x / 32] = value;
    __syncthreads();
    value = room[0];
    for (int warp = 1; warp < 8; warp++) value = join(value, room[warp]);
    return value;
}
struct Sum { __device__ float operator()(float a, float b) { return a + b; } };
struct Greatest { __device__ float operator()(float a, float b) { return fmaxf(a, b); } };

extern "C" __global__ void __launch_bounds__(256) rmsnorm(float4* __restrict__ out, const float4* __restrict__ x, const float4* __restrict__ gain) {
    __shared__ float room[8];
    float4 v[4];
    float squares = 0;
    EACH v[k] = ROW(x);
    EACH squares += v[k].x * v[k].x + v[k].y * v[k].y + v[k].z * v[k].z + v[k].w * v[k].w;
    float scale = rsqrtf(over_block(squares, room, Sum()) / 4096 + 1e-5f);
    EACH {
        float4 g = gain[threadIdx.x + 256 * k];
        ROW(out) = {v[k].x * scale * g.x, v[k].y * scale * g.y, v[k].z * scale * g.z, v[k].w * scale * g.w};
    }
}

extern "C" __global__ void __launch_bounds__(256) softmax(float4* __restrict__ out, const float4* __restrict__ x) {
    __shared__ float rooms[2][8];
    float4 v[4];
    float most = -1.0f / 0.0f, total = 0;
    EACH v[k] = ROW(x);
    EACH most = fmaxf(most, fmaxf(fmaxf(v[k].x, v[k].y), fmaxf(v[k].z, v[k].w)));
    most = over_block(most, rooms[0], Greatest());
    EACH v[k] = {expf(v[k].x - most), expf(v[k].y - most), expf(v[k].z - most), expf(v[k].w - most)};
    EACH total += v[k].x + v[k].y + v[k].z + v[k].w;
    float scale = 1 / over_block(total, rooms[1], Sum());
    EACH ROW(out) = {v[k].x * scale, v[k].y * scale, v[k].z * scale, v[k].w * scale};
}
