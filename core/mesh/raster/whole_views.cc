#include "core/mesh/raster/whole_views.h"

#include <algorithm>

namespace bitraster {
namespace {

class ViewCanvas {
 public:
  ViewCanvas(const DepthTest& test, int view, uint64_t* keys, InterruptCheck interrupt)
      : test_(test),
        view_(view),
        width_(test.mesh.stack.width),
        pixel_count_(test.mesh.stack.height * width_),
        keys_(keys + int64_t{view} * pixel_count_),
        interrupt_(interrupt) {}

  // A mesh's order seldom follows the screen's, so faces go in batches: the next batch's vertices,
  // and this one's keys, are on their way from memory before they are needed.
  BR_FLATTEN void DrawFaces() const {
    std::fill_n(keys_, pixel_count_, DepthTest::kEmptyKey);
    for (int first = 0; first < test_.faces.capacity; first += kBatchSize) {
      if (interrupt_.RequestedAt<kBatchesPerInterruptCheck>(first / kBatchSize)) return;
      Waiting batch[kBatchSize];
      int count = 0;
      for (int nth = first; nth < first + kBatchSize; ++nth) {
        PrefetchVertices(FaceAt(nth + kBatchSize));
        const int face = FaceAt(nth);
        const auto culls = [&](int orientation) { return orientation == test_.culled_orientation; };
        test_.IfDrawn(view_, face, culls, [&]<typename Face>(Face& coverage, const Box& box) {
          if constexpr (std::is_same_v<Face, SnappedFace>) {
            if (coverage.is_small()) {
              coverage.SetUpEdges();
              batch[count] = {coverage.AsSmall(test_.grid), face, box.top * width_ + box.left,
                              box.height()};
              return PrefetchKeys(batch[count++]);
            }
          }
          DrawLarge(face);
        });
      }
      for (int i = 0; i < count; ++i) DrawSmall(batch[i]);
    }
  }

 private:
  static constexpr int kBatchSize = 16;
  static constexpr int kBatchesPerInterruptCheck = 32;

  struct Waiting {
    SmallFace shape;
    int face;
    int pixel;  // The first of its box.
    int rows;
  };

  int FaceAt(int nth) const { return test_.faces.At(view_, nth, test_.mesh.face_count); }

  void PrefetchVertices(int face) const {
    const ScreenMesh& mesh = test_.mesh;
    if (face == kNoFace || !AllBelow(mesh.faces[face], mesh.vertex_count)) return;
    BR_UNROLL
    for (int k = 0; k < 3; ++k)
      Prefetch(&mesh.clip[view_ * mesh.view_stride + mesh.faces[face][k]]);
  }

  void PrefetchKeys(const Waiting& job) const {
    for (int y = 0; y < job.rows; ++y) {
      const int pixel = job.pixel + y * width_;
      Prefetch(&keys_[pixel]);
      Prefetch(&keys_[Min(pixel + kPacketSize, pixel_count_) - 1]);
    }
  }

  void DrawSmall(const Waiting& job) const {
    const SmallFace shape = job.shape;
    const int bits = test_.grid.bits;
    const auto draw = [&](int y, int x) {
      Draw(shape.SamplePacket(y, x, bits), job.face, job.pixel + y * width_ + x);
    };
    // In a narrow box, testing every pixel is quicker than finding where each row starts and ends.
    if (shape.width <= 3 * kPacketSize) {
      for (int x = 0; x < shape.width; x += kPacketSize) {
        for (int y = 0; y < job.rows; ++y) draw(y, x);
      }
      return;
    }
    for (int y = 0; y < job.rows; ++y) {
      const SmallFace::Row row = shape.RowAt(y, bits);
      for (int x = row.first; x < row.first + row.count; x += kPacketSize) draw(y, x);
    }
  }

  // It finds the coverage again, so that the small faces' can stay in registers.
  BR_NO_INLINE BR_FLATTEN void DrawLarge(int face) const {
    WithCoverage(test_.grid, test_.mesh.CornersOf(view_, face), [&](auto coverage) {
      coverage.SetUpEdges();
      DrawBox(coverage, face);
    });
  }

  template <typename Face>
  void DrawBox(const Face& coverage, int face) const {
    constexpr int kSide = 4 * kPacketSize;
    const SubpixelGrid grid = test_.grid;
    const Box box = coverage.box();
    for (int top = box.top; top < box.bottom && !interrupt_.Requested(); top += kSide) {
      for (int left = box.left; left < box.right; left += kSide) {
        const int right = Min(left + kSide, box.right), bottom = Min(top + kSide, box.bottom);
        if (coverage.Misses(grid.CentreX(left), grid.CentreY(top), grid.CentreX(right - 1),
                            grid.CentreY(bottom - 1)))
          continue;
        for (int row = top; row < bottom; ++row) {
          for (int column = left; column < right; column += kPacketSize) {
            const FloatPacket depths =
                coverage.SamplePacket(grid.CentreX(column), grid.CentreY(row), grid.bits);
            Draw(Where(column + LaneNumbers() < right, depths, QuietNan()), face,
                 row * width_ + column);
          }
        }
      }
    }
  }

  // Lanes that are NaN may lie past the end of the row, or of the view.
  void Draw(FloatPacket depths, int face, int pixel) const {
    if (pixel + kPacketSize <= pixel_count_) [[likely]] {
      const MaskPacket is_in_range = test_.IsInRange(depths);
      KeepGreater(&keys_[pixel], Where(is_in_range, DepthTest::DepthWord(depths), 0),
                  Where(is_in_range, WordPacket(test_.FaceWord(face)), 0));
      return;
    }
    for (int i = 0; pixel + i < pixel_count_; ++i)
      keys_[pixel + i] = Max(keys_[pixel + i], test_.Key(LaneOf(depths, i), face));
  }

  DepthTest test_;
  int view_, width_, pixel_count_;
  uint64_t* keys_;
  InterruptCheck interrupt_;
};

}  // namespace

bool SuitsWholeViews(const DeviceInfo& info, const DepthTest& test) {
  // One thread that has a view to itself is about as fast as two that share it.
  return !info.is_gpu && 2 * test.mesh.stack.views >= info.processor_count &&
         test.peeled_keys == nullptr && test.peeled_depths == nullptr;
}

void DrawWholeViews(Device& device, const DepthTest& test, uint64_t* keys) {
  device.Launch("raster_small", [&] {
    device.RunOnThreads(test.mesh.stack.views, 1, [&](int64_t begin, int64_t end) {
      for (auto view = static_cast<int>(begin); view < end; ++view)
        ViewCanvas(test, view, keys, device.interrupt_check()).DrawFaces();
    });
  });
}

}  // namespace bitraster
