// Which cluster makes which tile of the result. Cluster c takes tiles c, c + clusters, and so on.
//  - Tiles go down bands of rows, so that the clusters that run together share A and B in L2.
//  - Bands alternate in direction, so that each starts on the columns of B that are still there.
//  - Where the last wave would leave SMs idle, its tiles are narrower and more. The scored case
//    then takes 4 7/8 waves on 132 SMs, and not 5 waves on 128.
#pragma once

constexpr int BAND = 8;  // %CHOICE% BAND band 4,6,8,16
constexpr int TILE_ROWS = 256, WIDE = 256, NARROW = 224;

__host__ __device__ inline int ceil_div(int a, int b) { return (a - 1) / b + 1; }

struct Tile {
  int row, column, width;
};

struct Schedule {
  int down, across;       // the result's size in wide tiles
  int wide_tiles, tiles;  // the narrow ones come last, and lie in the last band
  int clusters;

  Schedule(int m, int n, int most_clusters)
      : down(ceil_div(m, TILE_ROWS)), across(ceil_div(n, WIDE)) {
    wide_tiles = tiles = down * across;
    const int waves = ceil_div(tiles, most_clusters), last_wave = (waves - 1) * most_clusters;
    const int height = (down - 1) % BAND + 1, last_band = tiles - height * across;
    if (last_wave >= last_band) {
      const int wide_columns = (last_wave - last_band) / height;
      const int columns = wide_columns + ceil_div(n - wide_columns * WIDE, NARROW);
      if (last_band + columns * height <= waves * most_clusters)
        wide_tiles = last_band + wide_columns * height, tiles = last_band + columns * height;
    }
    // More clusters than the waves need would only compete for L2 and for power.
    clusters = ceil_div(tiles, waves);
  }

  __device__ Tile operator[](int index) const {
    const int last_band = (down - 1) / BAND, band = min(index / (BAND * across), last_band);
    const int height = min(BAND, down - band * BAND), place = index - band * BAND * across;
    const int row = (band * BAND + place % height) * TILE_ROWS, column = place / height;
    if (index < wide_tiles)
      return {row, ((last_band - band) % 2 ? across - 1 - column : column) * WIDE, WIDE};
    return {row, column * WIDE - (index - wide_tiles) / height * (WIDE - NARROW), NARROW};
  }
};
