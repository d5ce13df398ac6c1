// The inputs of the Gaussian renderer, as its kernels see them. For .cu files only.

#ifndef CORE_GAUSSIANS_SCENE_H_
#define CORE_GAUSSIANS_SCENE_H_

#include "core/camera/lens_inputs.h"
#include "core/gaussians/harmonics.h"
#include "core/gaussians/splat.h"

namespace bitraster {

enum GaussianCounter : uint8_t {
  kGaussianPixels,
  kGaussiansBeforeNear,
  kGaussiansBeyondFar,
  kGaussiansOffScreen,
  kGaussiansTransparent,
  kGaussiansTooSmall,
  kGaussiansDegenerate
};

// A splat's index is its view times `count`, plus its Gaussian's.
struct GaussianScene {
  ImageStack stack;
  int count;
  int channels;
  int harmonic_count, degree;
  bool orthographic, has_lens, antialiased;
  float near, far, blur, max_alpha, min_radius;

  PerView<Vec3> means, scales;
  PerView<float> rotations, opacities, features, harmonics, screen_offsets;
  PerView<Vec4> pose;
  PerView<Vec4> to_eye;  // With harmonics. The last column is the camera's position.
  LensParameters lens;
  InterruptCheck interrupt;

  BR_HD int splat_count() const { return stack.views * count; }
  BR_HD int tiles_across() const { return DivideRoundingUp(stack.width, kSplatTileSide); }
  BR_HD int tiles_down() const { return DivideRoundingUp(stack.height, kSplatTileSide); }
  BR_HD int tile_count() const { return stack.views * tiles_down() * tiles_across(); }
  BR_HD int Tile(int view, int row, int column) const {
    return (view * tiles_down() + row) * tiles_across() + column;
  }

  // What a splat blends is its channels and then zeros, with its depth at the very end.
  BR_HD int group_count() const { return channels / ChannelGroup::kSize + 1; }
  BR_HD ChannelGroup Group(int group) const { return {group * ChannelGroup::kSize, channels}; }
  BR_HD int GroupsNeeded(bool with_depth) const {
    return with_depth ? group_count() : Max(DivideRoundingUp(channels, ChannelGroup::kSize), 1);
  }

  BR_HD Harmonics HarmonicsOf(int view, int gaussian) const {
    return {harmonics[view] + int64_t{gaussian} * harmonic_count * channels, degree, channels};
  }
  BR_HD Normalized DirectionTo(int view, int gaussian) const {
    const Vec4* rows = to_eye[view];
    return Normalize(means[view][gaussian] - Vec3{rows[0].w, rows[1].w, rows[2].w});
  }
};

}  // namespace bitraster

#endif  // CORE_GAUSSIANS_SCENE_H_
