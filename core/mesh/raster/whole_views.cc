#include "core/mesh/raster/whole_views.h"

#include <algorithm>

#include "core/mesh/raster/face_packet.h"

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

  // A mesh's order seldom follows the screen's. So while one packet of faces is drawn, the keys of
  // the next and the vertices of a later one are on their way from memory.
  BR_FLATTEN void DrawFaces() const {
    std::fill_n(keys_, pixel_count_, DepthTest::kEmptyKey);
    if (test_.mesh.vertex_count == 0) return;
    FacePacket next = SetUp(0);
    for (int first = 0; first < test_.faces.capacity; first += kPacketSize) {
      if (interrupt_.RequestedAt<kPacketsPerInterruptCheck>(first / kPacketSize)) return;
      const FacePacket packet = next;
      next = SetUp(first + kPacketSize);
      ForEachBit(packet.drawn(), [&](int lane) {
        DrawSmall({packet.shape(lane), FaceAt(first + lane), packet.first_pixel(lane),
                   packet.height(lane)});
      });
    }
  }

 private:
  static constexpr int kPacketsPerInterruptCheck = 64;
  static constexpr int kHalfPacket = kPacketSize / 2;

  struct PlacedFace {
    SmallFace shape;
    int face;
    int pixel;  // The first of its box.
    int rows;
  };

  int FaceAt(int nth) const { return test_.faces.At(view_, nth, test_.mesh.face_count); }

  // A face that does not exist, or has a bad index, gets no area, so that no packet takes it.
  Index3 VerticesAt(int nth) const {
    const ScreenMesh& mesh = test_.mesh;
    const int face = FaceAt(nth);
    const bool exists = face != kNoFace && AllBelow(mesh.faces[face], mesh.vertex_count);
    return exists ? mesh.faces[face] : Index3{0, 0, 0};
  }

  // The packet of the faces from `first` on. Those that it does not take are drawn at once.
  FacePacket SetUp(int first) const {
    Index3 vertices[kPacketSize];
    for (int lane = 0; lane < kPacketSize; ++lane) {
      test_.mesh.PrefetchCorners(view_, VerticesAt(first + 2 * kPacketSize + lane));
      vertices[lane] = VerticesAt(first + lane);
    }
    const FacePacket packet(test_, view_, vertices);
    ForEachBit(packet.drawn(),
               [&](int lane) { PrefetchKeys(packet.first_pixel(lane), packet.height(lane)); });
    if (packet.culled() != 0 && test_.counters.words != nullptr)
      test_.counters.Add(view_, DepthTest::kCulled, PopCount(packet.culled()));
    ForEachBit(kAllPacketLanes & ~packet.taken(),
               [&](int lane) { DrawAlone(FaceAt(first + lane)); });
    return packet;
  }

  void PrefetchKeys(int first_pixel, int rows) const {
    for (int y = 0; y < rows; ++y) {
      const int pixel = first_pixel + y * width_;
      Prefetch(&keys_[pixel]);
      Prefetch(&keys_[Min(pixel + kPacketSize, pixel_count_) - 1]);
    }
  }

  void DrawSmall(const PlacedFace& job) const {
    const SmallFace shape = job.shape;
    const int bits = test_.grid.bits;
    const auto draw = [&](int y, int x) {
      Draw(shape.SamplePacket(y, x + LaneNumbers(), bits), job.face, job.pixel + y * width_ + x);
    };
    // The narrowest boxes go two rows at a time. The face covers nothing in a row past its last.
    if (shape.width <= kHalfPacket && job.pixel + job.rows * width_ + kHalfPacket <= pixel_count_) {
      for (int y = 0; y < job.rows; y += 2) {
        const IntPacket rows = Where(LaneNumbers() < kHalfPacket, IntPacket(y), y + 1);
        const int pixel = job.pixel + y * width_;
        DrawHalves(shape.SamplePacket(rows, LaneNumbers() & (kHalfPacket - 1), bits), job.face,
                   pixel, pixel + width_);
      }
      return;
    }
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

  BR_NO_INLINE BR_FLATTEN void DrawAlone(int face) const {
    const auto culls = [&](int orientation) { return orientation == test_.culled_orientation; };
    test_.IfDrawn(view_, face, culls, [&]<typename Face>(Face& coverage, const Box& box) {
      coverage.SetUpEdges();
      if constexpr (std::is_same_v<Face, SnappedFace>) {
        if (coverage.is_small())
          return DrawSmall(
              {coverage.AsSmall(test_.grid), face, box.top * width_ + box.left, box.height()});
      }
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

  // Each half of the packet has pixels in a row, from its own first.
  void DrawHalves(FloatPacket depths, int face, int first_pixel, int second_pixel) const {
    const MaskPacket is_in_range = test_.IsInRange(depths);
    KeepGreater(&keys_[first_pixel], &keys_[second_pixel],
                Where(is_in_range, DepthTest::DepthWord(depths), 0),
                Where(is_in_range, WordPacket(test_.FaceWord(face)), 0));
  }

  // Lanes that are NaN may lie past the end of the row, or of the view.
  void Draw(FloatPacket depths, int face, int pixel) const {
    if (pixel + kPacketSize <= pixel_count_) [[likely]]
      return DrawHalves(depths, face, pixel, pixel + kHalfPacket);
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
