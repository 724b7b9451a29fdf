// A ray caster that reproduces MuJoCo's OpenGL frames of the embedded simulator, a batch at a time.
// Every pass is a function of one flat index, so this file compiles as CUDA or as plain C++.
// renderer.py defines the upper-case sizes, and mirrors `Job`.
#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__
#define DEVICE __device__ __forceinline__
#define SET_BITS(word, bits) atomicOr(word, bits)
#define LOWEST_BIT(bits) (__ffs(bits) - 1)
#else
#define DEVICE inline
#define SET_BITS(word, bits) (*(word) |= (bits))
#define LOWEST_BIT(bits) __builtin_ctz(bits)
#endif

constexpr int CAMERAS = 3, LIGHT_VIEW = 3, VIEWS = 4;
constexpr int PRIMITIVES = FACES + SOLIDS, WORDS = (PRIMITIVES + 31) / 32;
constexpr int ELLIPSOID = 4, CYLINDER = 5;  // mjtGeom; any other solid is a box
constexpr float CLOTH_RADIUS_M = 0.002f, NEAR_M = 0.01f, TABLE_HALF_WIDTH_M = 4, MISS = 1e9f;
constexpr float SHADOW_BIAS_M = 0.002f, ASPECT = float(WIDTH) / HEIGHT;

struct Vec { float x, y, z; };
DEVICE Vec operator+(Vec a, Vec b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
DEVICE Vec operator-(Vec a, Vec b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
DEVICE Vec operator*(Vec a, Vec b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
DEVICE Vec operator/(Vec a, Vec b) { return {a.x / b.x, a.y / b.y, a.z / b.z}; }
DEVICE Vec operator*(float s, Vec a) { return {s * a.x, s * a.y, s * a.z}; }
DEVICE float dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
DEVICE Vec cross(Vec a, Vec b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
DEVICE Vec normalise(Vec a) { return 1 / sqrtf(dot(a, a) + 1e-30f) * a; }
DEVICE Vec saturate(Vec a) { return {fminf(a.x, 1), fminf(a.y, 1), fminf(a.z, 1)}; }
DEVICE int clamp(int value, int size) { return value < 0 ? 0 : value < size ? value : size - 1; }

struct Pose { Vec position, rows[3]; };
DEVICE Vec to_world(const Pose& p, Vec v) {
  return {dot(p.rows[0], v), dot(p.rows[1], v), dot(p.rows[2], v)};
}
DEVICE Vec to_local(const Pose& p, Vec v) {
  return v.x * p.rows[0] + v.y * p.rows[1] + v.z * p.rows[2];
}

struct Shape { float type; Vec size, colour; };
struct Face { int vertices[3], sides[3]; };
struct Triangle { Vec corner, edge1, edge2; };
struct Environment {
  Vec light_direction, light_diffuse;
  float ambient, headlight, has_shadows;
  Vec table_colour;
  float table_repeats_per_m;
};
struct Sensor { float sigma_px, noise, saturation, offset; Vec gain; };

struct Job {  // every array has a leading axis of `count` scenes, except the two texture pools
  const Vec* vertices;
  const Face* faces;
  const float* texture_coordinates;
  const Pose* solid_poses;
  const Shape* shapes;
  const Pose* camera_poses;
  const float* half_heights;
  const Environment* environments;
  const Sensor* sensors;
  const uint8_t *table_textures, *fabric_textures;
  const int64_t *table_indices, *fabric_indices;
  Vec* normals;
  Triangle* triangles;
  uint32_t* tile_masks;  // zeroed; a bit for each primitive that may be visible in a tile
  uint32_t* frames;
  uint8_t* pixels;  // the result, at half of WIDTH and HEIGHT
  int64_t count, seed;
};

// Camera axes are MuJoCo's: x right, y up, looking along -z. The light's view is orthographic.
DEVICE Pose get_view_pose(const Job& job, int scene, int view) {
  if (view != LIGHT_VIEW) return job.camera_poses[scene * CAMERAS + view];
  Vec z = -1 * job.environments[scene].light_direction;
  Vec x = normalise(cross({0, 1, 0}, z)), y = cross(z, x);
  return {z, {{x.x, y.x, z.x}, {x.y, y.y, z.y}, {x.z, y.z, z.z}}};
}

DEVICE uint32_t* get_tile_mask(const Job& job, int scene, int view, int row, int column) {
  return job.tile_masks + ((int64_t(scene * VIEWS + view) * TILE_ROWS + row) * TILE_COLUMNS + column) * WORDS;
}

DEVICE int find_tile(float coordinate, int tile_count) {  // from -1 to 1 across the view
  return clamp(int((fminf(fmaxf(coordinate, -1), 1) + 1) / 2 * tile_count), tile_count);
}

DEVICE void compute_normal(const Job& job, int index) {
  int scene = index / VERTICES, vertex = index % VERTICES;
  const Vec* points = job.vertices + scene * VERTICES;
  Vec sum = {0, 0, 0};
  // The upper faces come first.
  for (const Face* face = job.faces + scene * FACES; face->sides[0] > 0; face++) {
    int a = face->vertices[0], b = face->vertices[1], c = face->vertices[2];
    if (a == vertex || b == vertex || c == vertex)
      sum = sum + normalise(cross(points[b] - points[a], points[c] - points[a]));
  }
  job.normals[index] = normalise(sum);
}

DEVICE void build_triangle(const Job& job, int index) {
  const Face& face = job.faces[index];
  Vec corners[3];
  for (int i = 0; i < 3; i++) {
    int vertex = index / FACES * VERTICES + face.vertices[i];
    corners[i] = job.vertices[vertex] + face.sides[i] * CLOTH_RADIUS_M * job.normals[vertex];
  }
  job.triangles[index] = {corners[0], corners[1] - corners[0], corners[2] - corners[0]};
}

DEVICE Vec get_half_sizes(const Shape& shape) {
  return shape.type == CYLINDER ? Vec{shape.size.x, shape.size.x, shape.size.y} : shape.size;
}

// Set a primitive's bit in the tiles under its bounding rectangle in one view.
DEVICE void bin_primitive(const Job& job, int index) {
  int primitive = index % PRIMITIVES, view = index / PRIMITIVES % VIEWS;
  int scene = index / PRIMITIVES / VIEWS, point_count = primitive < FACES ? 3 : 8;
  bool is_light = view == LIGHT_VIEW;
  if (is_light && !job.environments[scene].has_shadows) return;
  Pose pose = get_view_pose(job, scene, view);
  Vec points[8];
  if (primitive < FACES) {
    Triangle t = job.triangles[scene * FACES + primitive];
    Vec ray = is_light ? pose.position : t.corner - pose.position;
    if (dot(cross(t.edge1, t.edge2), ray) >= 0) return;  // a back face, or padding
    points[0] = t.corner, points[1] = t.corner + t.edge1, points[2] = t.corner + t.edge2;
  } else {
    const Pose& solid = job.solid_poses[scene * SOLIDS + primitive - FACES];
    const Shape& shape = job.shapes[scene * SOLIDS + primitive - FACES];
    if (!shape.type || solid.position.z < -0.5f) return;
    for (int i = 0; i < 8; i++) {
      Vec signs = {i & 1 ? 1.f : -1.f, i & 2 ? 1.f : -1.f, i & 4 ? 1.f : -1.f};
      points[i] = solid.position + to_world(solid, signs * get_half_sizes(shape));
    }
  }
  for (int i = 0; i < point_count; i++) points[i] = to_local(pose, points[i] - pose.position);
  float left = MISS, right = -MISS, top = MISS, bottom = -MISS;
  for (int i = 0; i < point_count; i++) {
    if (points[i].z > -NEAR_M) continue;
    for (int j = 0; j < point_count; j++) {
      Vec p = points[i];
      if (points[j].z > -NEAR_M)  // where the segment between them crosses the near plane
        p = p + (-NEAR_M - p.z) / (points[j].z - p.z) * (points[j] - p);
      else if (j != i)
        continue;
      float scale = is_light ? SHADOW_HALF_WIDTH_M : -p.z * job.half_heights[scene * CAMERAS + view];
      float x = p.x / scale / (is_light ? 1 : ASPECT), y = -p.y / scale;
      left = fminf(left, x), right = fmaxf(right, x), top = fminf(top, y), bottom = fmaxf(bottom, y);
    }
  }
  if (left > 1 || right < -1 || top > 1 || bottom < -1) return;
  for (int row = find_tile(top, TILE_ROWS); row <= find_tile(bottom, TILE_ROWS); row++)
    for (int column = find_tile(left, TILE_COLUMNS); column <= find_tile(right, TILE_COLUMNS); column++)
      SET_BITS(get_tile_mask(job, scene, view, row, column) + primitive / 32, 1u << primitive % 32);
}

struct Hit {
  float distance;
  int primitive;
  Vec detail;  // a triangle's barycentric weights, or a point of a solid scaled to half-sizes of 1
};

DEVICE Hit intersect_triangle(const Triangle& t, Vec origin, Vec ray) {
  Vec p = cross(ray, t.edge2), offset = origin - t.corner, q = cross(offset, t.edge1);
  float inverse = 1 / dot(t.edge1, p), u = dot(offset, p) * inverse, v = dot(ray, q) * inverse;
  bool is_inside = u >= -1e-5f && v >= -1e-5f && u + v <= 1 + 1e-5f;
  return {is_inside ? dot(t.edge2, q) * inverse : MISS, 0, {1 - u - v, u, v}};
}

DEVICE void clip_to_slab(float origin, float ray, float& entry, float& exit) {
  float first = (-1 - origin) / ray, second = (1 - origin) / ray;
  entry = fmaxf(entry, fminf(first, second)), exit = fminf(exit, fmaxf(first, second));
}

DEVICE Hit intersect_solid(const Pose& pose, const Shape& shape, Vec origin, Vec ray) {
  Vec o = to_local(pose, origin - pose.position) / get_half_sizes(shape);
  Vec d = to_local(pose, ray) / get_half_sizes(shape);
  float entry = -MISS, exit = MISS;
  if (shape.type == CYLINDER || shape.type == ELLIPSOID) {
    Vec round = {1, 1, shape.type == ELLIPSOID ? 1.f : 0.f};
    float a = dot(round * d, d), b = dot(round * o, d);
    float discriminant = b * b - a * (dot(round * o, o) - 1);
    if (discriminant < 0) return {MISS};
    entry = (-b - sqrtf(discriminant)) / a, exit = (-b + sqrtf(discriminant)) / a;
  } else {
    clip_to_slab(o.x, d.x, entry, exit);
    clip_to_slab(o.y, d.y, entry, exit);
  }
  clip_to_slab(o.z, d.z, entry, exit);
  return {entry <= exit ? entry : MISS, 0, o + entry * d};
}

// The nearest front face in a tile beyond `near`, or `best` if there is none nearer.
DEVICE Hit trace(const Job& job, int scene, const uint32_t* mask, Vec origin, Vec ray, float near, Hit best) {
  for (int word = 0; word < WORDS; word++) {
    for (uint32_t bits = mask[word]; bits; bits &= bits - 1) {
      int primitive = word * 32 + LOWEST_BIT(bits), solid = scene * SOLIDS + primitive - FACES;
      Hit hit = primitive < FACES
                    ? intersect_triangle(job.triangles[scene * FACES + primitive], origin, ray)
                    : intersect_solid(job.solid_poses[solid], job.shapes[solid], origin, ray);
      if (hit.distance > near && hit.distance < best.distance) best = {hit.distance, primitive, hit.detail};
    }
  }
  return best;
}

DEVICE bool is_in_shadow(const Job& job, int scene, Vec point) {
  Pose pose = get_view_pose(job, scene, LIGHT_VIEW);
  Vec p = to_local(pose, point - pose.position);
  if (fmaxf(fabsf(p.x), fabsf(p.y)) > SHADOW_HALF_WIDTH_M) return false;
  const float texel_m = 2 * SHADOW_HALF_WIDTH_M / SHADOW_MAP_PX;  // for a shadow map's jagged edges
  p.x = (floorf(p.x / texel_m) + 0.5f) * texel_m, p.y = (floorf(p.y / texel_m) + 0.5f) * texel_m;
  int row = find_tile(-p.y / SHADOW_HALF_WIDTH_M, TILE_ROWS);
  int column = find_tile(p.x / SHADOW_HALF_WIDTH_M, TILE_COLUMNS);
  const uint32_t* mask = get_tile_mask(job, scene, LIGHT_VIEW, row, column);
  Vec origin = pose.position + to_world(pose, p);
  return trace(job, scene, mask, origin, pose.position, SHADOW_BIAS_M, {MISS}).distance < MISS;
}

DEVICE Vec sample_texture(const uint8_t* pool, int64_t index, float u, float v) {
  const uint8_t* texture = pool + index * TEXTURE_PX * TEXTURE_PX * 3;
  float x = u * TEXTURE_PX - 0.5f, y = v * TEXTURE_PX - 0.5f, left = floorf(x), top = floorf(y);
  Vec sum = {0, 0, 0};
  for (int i = 0; i < 4; i++) {
    int column = (int(left) + i % 2) & (TEXTURE_PX - 1), row = (int(top) + i / 2) & (TEXTURE_PX - 1);
    const uint8_t* texel = texture + (row * TEXTURE_PX + column) * 3;
    float weight = (i % 2 ? x - left : 1 - x + left) * (i / 2 ? y - top : 1 - y + top);
    sum = sum + weight / 255 * Vec{float(texel[0]), float(texel[1]), float(texel[2])};
  }
  return sum;
}

struct Surface { Vec normal, colour, texel; };

DEVICE Surface get_cloth_surface(const Job& job, int scene, const Hit& hit) {
  const Face& face = job.faces[scene * FACES + hit.primitive];
  float weights[3] = {hit.detail.x, hit.detail.y, hit.detail.z}, u = 0, v = 0;
  Vec normal = {0, 0, 0};
  for (int i = 0; i < 3; i++) {
    int vertex = scene * VERTICES + face.vertices[i];
    normal = normal + weights[i] * face.sides[i] * job.normals[vertex];
    u += weights[i] * job.texture_coordinates[2 * vertex];
    v += weights[i] * job.texture_coordinates[2 * vertex + 1];
  }
  if (face.sides[0] != face.sides[1]) {  // the rim is shaded flat
    const Triangle& t = job.triangles[scene * FACES + hit.primitive];
    normal = normalise(cross(t.edge1, t.edge2));
  }
  return {normal, {1, 1, 1}, sample_texture(job.fabric_textures, job.fabric_indices[scene], u, v)};
}

DEVICE Surface get_solid_surface(const Job& job, int scene, const Hit& hit) {
  int solid = scene * SOLIDS + hit.primitive - FACES;
  const Shape& shape = job.shapes[solid];
  Vec p = hit.detail, normal = p / get_half_sizes(shape);
  if (shape.type != ELLIPSOID) {
    float side = shape.type == CYLINDER ? sqrtf(p.x * p.x + p.y * p.y) : fmaxf(fabsf(p.x), fabsf(p.y));
    if (fabsf(p.z) > side) normal = {0, 0, p.z};
    else if (shape.type == CYLINDER) normal = {p.x, p.y, 0};
    else normal = fabsf(p.x) > fabsf(p.y) ? Vec{p.x, 0, 0} : Vec{0, p.y, 0};
  }
  return {to_world(job.solid_poses[solid], normalise(normal)), shape.colour, {1, 1, 1}};
}

DEVICE void shade_pixel(const Job& job, int index) {
  // 32 consecutive indices cover 8 x 4 pixels, so that a warp reads one tile's primitives.
  int image = index / (WIDTH * HEIGHT), patch = index % (WIDTH * HEIGHT) / 32;
  int column = patch % (WIDTH / 8) * 8 + index % 8, row = patch / (WIDTH / 8) * 4 + index % 32 / 8;
  int scene = image / CAMERAS;
  const Pose& camera = job.camera_poses[image];
  const Environment& environment = job.environments[scene];
  float x = (2 * column + 1.f) / WIDTH - 1, y = (2 * row + 1.f) / HEIGHT - 1;
  Vec ray = to_world(camera, {x * ASPECT * job.half_heights[image], -y * job.half_heights[image], -1});
  Hit table = {ray.z < 0 ? -camera.position.z / ray.z : MISS, -1};
  const uint32_t* mask =
      get_tile_mask(job, scene, image % CAMERAS, find_tile(y, TILE_ROWS), find_tile(x, TILE_COLUMNS));
  Hit hit = trace(job, scene, mask, camera.position, ray, NEAR_M, table);
  Vec point = camera.position + hit.distance * ray;
  uint32_t& pixel = job.frames[(image * HEIGHT + row) * WIDTH + column];
  if (hit.distance == MISS || fmaxf(fabsf(point.x), fabsf(point.y)) > TABLE_HALF_WIDTH_M) {
    pixel = 0;
    return;
  }
  Surface surface = {{0, 0, 1}, environment.table_colour, {1, 1, 1}};
  if (hit.primitive >= FACES) surface = get_solid_surface(job, scene, hit);
  else if (hit.primitive >= 0) surface = get_cloth_surface(job, scene, hit);
  else if (float repeats = environment.table_repeats_per_m)
    surface.texel = sample_texture(job.table_textures, job.table_indices[scene],
                                   (TABLE_HALF_WIDTH_M + point.x) * repeats, (TABLE_HALF_WIDTH_M - point.y) * repeats);
  float facing = fmaxf(dot(surface.normal, to_world(camera, {0, 0, 1})), 0);
  float incidence = fmaxf(-dot(surface.normal, environment.light_direction), 0);
  Vec base = (environment.ambient + environment.headlight * facing) * surface.colour;
  Vec direct = incidence * environment.light_diffuse * surface.colour;
  // With shadows OpenGL adds the light in a pass of its own, after the texture is applied.
  Vec light = !environment.has_shadows ? saturate(base + direct)
              : incidence > 0 && !is_in_shadow(job, scene, point) ? base + direct : base;
  Vec colour = 255 * saturate(light * surface.texel);
  pixel = uint32_t(colour.x + 0.5f) | uint32_t(colour.y + 0.5f) << 8 | uint32_t(colour.z + 0.5f) << 16;
}

DEVICE float sample_noise(uint32_t state) {  // triangular, with unit variance
  for (int round = 0; round < 3; round++) state = (state ^ state >> 16) * 0x45d9f3bu;
  return ((state & 0xffff) + (state >> 16) - 65535.f) * (2.449f / 65535);
}

// Halve a frame with a 6 x 6 Gaussian, and apply its sensor's colour response and noise.
DEVICE void resolve_pixel(const Job& job, int index) {
  int column = index % (WIDTH / 2), row = index / (WIDTH / 2) % (HEIGHT / 2);
  int image = index / (WIDTH * HEIGHT / 4);
  const Sensor& sensor = job.sensors[image];
  float weights[6], total = 0;
  for (int i = 0; i < 6; i++)
    total += weights[i] = expf(-(i - 2.5f) * (i - 2.5f) / (2 * sensor.sigma_px * sensor.sigma_px));
  Vec sum = {0, 0, 0};
  for (int i = 0; i < 6; i++) {
    const uint32_t* line = job.frames + (image * HEIGHT + clamp(2 * row + i - 2, HEIGHT)) * WIDTH;
    for (int j = 0; j < 6; j++) {
      uint32_t pixel = line[clamp(2 * column + j - 2, WIDTH)];
      sum = sum + weights[i] * weights[j] * Vec{float(pixel & 255), float(pixel >> 8 & 255), float(pixel >> 16)};
    }
  }
  Vec colour = 1 / (total * total) * sensor.gain * sum;
  float grey = (colour.x + colour.y + colour.z) / 3, channels[3] = {colour.x, colour.y, colour.z};
  for (int i = 0; i < 3; i++) {
    float value = grey + sensor.saturation * (channels[i] - grey) + sensor.offset;
    value += sensor.noise * sample_noise(uint32_t(job.seed) + 3u * index + i);
    job.pixels[3 * int64_t(index) + i] = uint8_t(fminf(fmaxf(value + 0.5f, 0), 255));
  }
}

#ifdef __CUDACC__
#define DEFINE_PASS(pass) \
  __global__ void pass##_kernel(Job job, int count) { \
    int index = blockIdx.x * blockDim.x + threadIdx.x; \
    if (index < count) pass(job, index); \
  }
#define RUN_PASS(pass, size) \
  pass##_kernel<<<(job->count * size + 255) / 256, 256, 0, cudaStream_t(stream)>>>(*job, job->count * size)
#define LAST_ERROR cudaGetLastError()
#else
#define DEFINE_PASS(pass)
#define RUN_PASS(pass, size) for (int index = 0; index < job->count * size; index++) pass(*job, index)
#define LAST_ERROR 0
#endif

DEFINE_PASS(compute_normal)
DEFINE_PASS(build_triangle)
DEFINE_PASS(bin_primitive)
DEFINE_PASS(shade_pixel)
DEFINE_PASS(resolve_pixel)

extern "C" int render(const Job* job, void* stream) {
  RUN_PASS(compute_normal, VERTICES);
  RUN_PASS(build_triangle, FACES);
  RUN_PASS(bin_primitive, VIEWS * PRIMITIVES);
  RUN_PASS(shade_pixel, CAMERAS * WIDTH * HEIGHT);
  RUN_PASS(resolve_pixel, CAMERAS * WIDTH * HEIGHT / 4);
  return LAST_ERROR;
}
