// Trilinear interpolation in a grid whose outer voxels lie on the faces of the cube.

#ifndef CORE_VOLUME_VOXELS_H_
#define CORE_VOLUME_VOXELS_H_

#include "core/numerics/vector.h"
#include "core/pipeline/declaration.h"

namespace bitraster {

// The eight voxels around a point. Corner k is one further in x, y and z where bits 2, 1 and 0 are
// set.
struct VoxelCell {
  int first;
  Vec3 fraction;
  Vec3 slope;  // Of the fraction in space. It is 0 outside the cube, where the values are the
               // face's.

  BR_HD Vec3 Factors(int corner) const {
    return {(corner & 4) != 0 ? fraction.x : 1 - fraction.x,
            (corner & 2) != 0 ? fraction.y : 1 - fraction.y,
            (corner & 1) != 0 ? fraction.z : 1 - fraction.z};
  }
  BR_HD float Weight(int corner) const {
    const Vec3 f = Factors(corner);
    return f.x * f.y * f.z;
  }
  BR_HD Vec3 WeightGradient(int corner) const {
    const Vec3 f = Factors(corner);
    return {((corner & 4) != 0 ? slope.x : -slope.x) * f.y * f.z,
            ((corner & 2) != 0 ? slope.y : -slope.y) * f.x * f.z,
            ((corner & 1) != 0 ? slope.z : -slope.z) * f.x * f.y};
  }
};

struct VoxelGrid {
  // After an input has bound X, Y and Z.
  static VoxelGrid Declare(Declaration& plan, std::string_view field, float bound);

  Index3 size;
  Vec3 scale;  // Voxels for each unit of length.
  float bound;

  BR_HD VoxelCell CellAt(Vec3 point) const {
    VoxelCell cell{};
    const auto locate = [&](int axis, float& fraction, float& slope) {
      const float at = Clamp((point[axis] + bound) * scale[axis], 0.0f, ToFloat(size[axis] - 1));
      const int low = Min(static_cast<int>(at), size[axis] - 2);
      cell.first = cell.first * size[axis] + low;
      fraction = at - ToFloat(low);
      slope = Abs(point[axis]) <= bound ? scale[axis] : 0;
    };
    locate(0, cell.fraction.x, cell.slope.x);
    locate(1, cell.fraction.y, cell.slope.y);
    locate(2, cell.fraction.z, cell.slope.z);
    return cell;
  }

  BR_HD int Voxel(int first, int corner) const {
    return first + ((corner >> 2) * size.y + ((corner >> 1) & 1)) * size.z + (corner & 1);
  }
};

}  // namespace bitraster

#endif  // CORE_VOLUME_VOXELS_H_
