// An MLP's layers and the optimiser's step on a CPU. `cpu.py` compiles this file and says what they compute.
// Every output is summed by one thread in one order, so the number of threads never changes a result.

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <xmmintrin.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

// A tile of the product stays in 12 vector registers, and a block of the right matrix in the L2 cache.
enum { DOWN = 6, ACROSS = 2 * LANES, BLOCK = 256, BAND = 8 * DOWN, NARROW = 8, WORTH_A_THREAD = 1 << 18 };

typedef int64_t count;
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t flags __attribute__((vector_size(4 * LANES)));

typedef struct { float *at; count member, row, column; } Matrix;  // an address and three strides

typedef struct {
  Matrix left, right, out, bias, where_positive, column_sums;
  count members, rows, columns, inner, relu, threads;
} Product;

#define AT(matrix, i, j) ((matrix).at + (i) * (matrix).row + (j) * (matrix).column)
#define VECTOR(address) (*(vector *)(address))

INLINE Matrix transposed(Matrix m) { return (Matrix){m.at, m.member, m.column, m.row}; }

// Store one entry's sum over a block of the inner axis, which may be the first block, the last or both.
INLINE void store(const Product *p, count i, count j, float sum, int first, int last) {
  if (!first || p->column_sums.at) sum += *AT(p->out, i, j);
  if (last && p->bias.at) sum += *AT(p->bias, i, j);
  if (last && p->relu && sum < 0) sum = 0;  // unlike a maximum, this lets a NaN through
  if (last && p->where_positive.at && !(*AT(p->where_positive, i, j) > 0)) sum = 0;
  *AT(p->out, i, j) = sum;
}

// The same for a whole tile, with each question asked once.
INLINE void store_tile(const Product *p, const int down, count i, count j, vector sums[][2], int first, int last) {
#define EACH UNROLLED for (int r = 0; r < down; r++) UNROLLED for (int h = 0; h < 2; h++)
  float *out = AT(p->out, i, j);
  const count row = p->out.row;
  if (!first || p->column_sums.at) EACH sums[r][h] += VECTOR(out + r * row + h * LANES);
  if (last && p->bias.at) EACH sums[r][h] += VECTOR(p->bias.at + j + h * LANES);
  if (last && p->relu) EACH sums[r][h] = (vector)((flags)sums[r][h] & ~(sums[r][h] < 0));
  if (last && p->where_positive.at) {
    const float *mask = AT(p->where_positive, i, j);
    EACH sums[r][h] = (vector)((flags)sums[r][h] & (VECTOR(mask + r * row + h * LANES) > 0));
  }
  EACH VECTOR(out + r * row + h * LANES) = sums[r][h];
}

// Copy ACROSS columns of `right` so that a tile reads them in one sweep. Missing columns are zeros.
static void pack(float *panel, Matrix right, count k0, count deep, count j, count columns) {
  const float *from = AT(right, k0, j);
  if (columns < ACROSS) memset(panel, 0, 4 * ACROSS * deep);
  columns = MIN(columns, ACROSS);
  if (right.column == 1) {
    for (count k = 0; k < deep; k++) memcpy(panel + k * ACROSS, from + k * right.row, 4 * columns);
    return;
  }
  count done = right.row == 1 ? deep / 4 * 4 : 0, whole = columns / 4 * 4;
  for (count c = 0; c < whole; c += 4)
    for (count k = 0; k < done; k += 4) {
      __m128 square[4];
      UNROLLED for (int r = 0; r < 4; r++) square[r] = _mm_loadu_ps(from + k + (c + r) * right.column);
      _MM_TRANSPOSE4_PS(square[0], square[1], square[2], square[3]);
      UNROLLED for (int r = 0; r < 4; r++) _mm_storeu_ps(panel + (k + r) * ACROSS + c, square[r]);
    }
  for (count c = 0; c < columns; c++)
    for (count k = c < whole ? done : 0; k < deep; k++) panel[k * ACROSS + c] = from[k * right.row + c * right.column];
}

// Multiply `down` rows by every packed panel. `down` is a constant at each call, so the loops unroll.
INLINE void tiles(const Product *p, const int down, Matrix left, count i, count k0, count deep, count j0, const float *panel) {
  const int first = k0 == 0, last = k0 + deep == p->inner;
  const int bare = first && !p->bias.at && !p->relu && !p->where_positive.at && !p->column_sums.at;
  left.at = AT(left, i, 0);
  for (count j = j0; j < MIN(j0 + BLOCK, p->columns); j += ACROSS) {
    vector sums[DOWN][2] = {0};
    for (count k = 0; k < deep; k++, panel += ACROSS) {
      const vector low = VECTOR(panel), high = VECTOR(panel + LANES);
      UNROLLED for (int r = 0; r < down; r++) {
        const float factor = *AT(left, r, k);
        sums[r][0] += factor * low;
        sums[r][1] += factor * high;
      }
    }
    if (j + ACROSS <= p->columns && p->out.column == 1) {
      store_tile(p, down, i, j, sums, first, last);
      continue;
    }
    float edge[DOWN][ACROSS];
    UNROLLED for (int r = 0; r < down; r++) VECTOR(edge[r]) = sums[r][0], VECTOR(edge[r] + LANES) = sums[r][1];
    for (int r = 0; r < down; r++)
      if (bare && p->out.column == 1) memcpy(AT(p->out, i + r, j), edge[r], 4 * (p->columns - j));
      else for (count c = 0; c < MIN(ACROSS, p->columns - j); c++) store(p, i + r, j + c, edge[r][c], first, last);
  }
}

static void by_tiles(const Product *restrict p, count start, count stop) {
  float panels[BLOCK * BLOCK] __attribute__((aligned(64))), band[BLOCK * BAND] __attribute__((aligned(64)));
  for (count j0 = 0; j0 < p->columns; j0 += BLOCK)
    for (count k0 = 0; k0 == 0 || k0 < p->inner; k0 += BLOCK) {
      const count deep = MIN(BLOCK, p->inner - k0), wide = MIN(BLOCK, p->columns - j0);
      const count straight = p->right.column == 1 ? wide / ACROSS * ACROSS : 0;
      for (count k = 0; k < deep; k++)  // row by row, which is the order in memory
        for (count j = 0; j < straight; j += ACROSS)
          memcpy(panels + j * deep + k * ACROSS, AT(p->right, k0 + k, j0 + j), 4 * ACROSS);
      for (count j = straight; j < wide; j += ACROSS) pack(panels + j * deep, p->right, k0, deep, j0 + j, wide - j);
      for (count i = start; i < stop;) {
        const count end = MIN(i + BAND, stop);
        Matrix left = p->left;
        left.at = AT(left, 0, k0);
        if (left.row == 1 && left.column > BAND) {  // far-apart columns would share a few cache sets
          for (count k = 0; k < deep; k++)
            if (end - i == BAND) memcpy(band + k * BAND, AT(left, i, k), 4 * BAND);
            else memcpy(band + k * BAND, AT(left, i, k), 4 * (end - i));
          left = (Matrix){band - i, 0, 1, BAND};
        }
        for (; i + DOWN <= end; i += DOWN) tiles(p, DOWN, left, i, k0, deep, j0, panels);
        for (; i + 4 <= end; i += 4) tiles(p, 4, left, i, k0, deep, j0, panels);
        for (; i < end; i++) tiles(p, 1, left, i, k0, deep, j0, panels);
      }
    }
}

// With a few columns, most of a tile would be padding.
static void by_dot_products(const Product *restrict p, count start, count stop) {
  for (count i = start; i < stop; i++)
    for (count j = 0; j < p->columns; j++) {
      const float *left = AT(p->left, i, 0), *right = AT(p->right, 0, j);
      vector even = {0}, odd = {0};
      count k = 0;
      for (; k + ACROSS <= p->inner; k += ACROSS) {
        even += VECTOR(left + k) * VECTOR(right + k);
        odd += VECTOR(left + k + LANES) * VECTOR(right + k + LANES);
      }
      even += odd;
      float quarters[4] = {0};
      UNROLLED for (int lane = 0; lane < LANES; lane++) quarters[lane % 4] += even[lane];
      float sum = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
      for (; k < p->inner; k++) sum += left[k] * right[k];
      store(p, i, j, sum, 1, 1);
    }
}

static void add_column_sums(const Product *restrict p) {
  count j = 0;
  for (; p->right.column == 1 && j + ACROSS <= p->columns; j += ACROSS) {
    vector low = {0}, high = {0};
    for (count k = 0; k < p->inner; k++) low += VECTOR(AT(p->right, k, j)), high += VECTOR(AT(p->right, k, j + LANES));
    VECTOR(p->column_sums.at + j) += low, VECTOR(p->column_sums.at + j + LANES) += high;
  }
  for (; j < p->columns; j++) {
    float sum = 0;
    for (count k = 0; k < p->inner; k++) sum += *AT(p->right, k, j);
    p->column_sums.at[j] += sum;
  }
}

// Do one of the `parts` into which a member's rows are split.
static void multiply(Product p, count member, count part, count parts) {
  Matrix *matrices[] = {&p.left, &p.right, &p.out, &p.bias, &p.where_positive, &p.column_sums};
  for (int each = 0; each < 6; each++)
    if (matrices[each]->at) matrices[each]->at += member * matrices[each]->member;
  p.bias.row = 0;
  if (p.column_sums.at && part == 0) add_column_sums(&p);
  if (p.column_sums.at && p.out.row == 1) {  // a narrow layer's weights are stored transposed
    Product was = p;
    p.left = transposed(was.right), p.right = transposed(was.left), p.out = transposed(was.out);
    p.rows = was.columns, p.columns = was.rows;
  }
  count share = ((p.rows + parts - 1) / parts + DOWN - 1) / DOWN * DOWN;
  count start = part * share, stop = MIN(start + share, p.rows);
  if (p.columns <= NARROW && p.left.column == 1 && p.right.row == 1) by_dot_products(&p, start, stop);
  else if (start < stop) by_tiles(&p, start, stop);
}

void matmul(const Product *p) {
  count work = p->members * p->rows * (p->columns + ACROSS) * (p->inner + ACROSS);
  count threads = MIN(p->threads, 1 + work / WORTH_A_THREAD), parts = p->members % threads ? threads : 1;
#pragma omp parallel for num_threads(threads) if (threads > 1)
  for (count task = 0; task < p->members * parts; task++) multiply(*p, task / parts, task % parts, parts);
}

void adamw(float *restrict weights, float *restrict gradient, float *restrict mean, float *restrict square,
           const float *step, const float *factor, double full_rate, double weight_decay, count size, count threads) {
  const double rate = factor ? full_rate * *factor : full_rate;
  const float kept = 1 - rate * weight_decay, unbiased_rate = rate / (1 - pow(0.9, *step));
  const float unbias = 1 / (1 - pow(0.999, *step));
#pragma omp parallel for simd num_threads(threads) if (parallel : threads > 1 && size > 32768)
  for (count at = 0; at < size; at++) {
    float g = gradient[at], m = 0.9f * mean[at] + 0.1f * g, v = 0.999f * square[at] + 0.001f * g * g;
    weights[at] = kept * weights[at] - unbiased_rate * m / (sqrtf(unbias * v) + 1e-8f);
    // A dead unit's moments would decay into subnormal numbers, which are many times slower.
    mean[at] = fabsf(m) < 1e-30f ? 0 : m, square[at] = v < 1e-30f ? 0 : v, gradient[at] = 0;
  }
}
