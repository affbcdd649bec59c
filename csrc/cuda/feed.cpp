#include "cuda/feed.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/dispatch.hpp"
#include "cuda/uploader.hpp"

namespace fastlin::cuda {
namespace {

// A data set is these tables. The first five have a row for each of its rows.
enum Table { kDense, kLabels, kValues, kOffsets, kWeights, kEntries, kColumns, kStarts, kTables };
using Tables = std::array<Matrix, kTables>;

Tables tables_of(const Features& features, const Targets& targets, DType real) {
  Tables tables{features.dense, targets.labels, targets.values, targets.offsets, targets.weights};
  if (const SparseMatrix& x = features.sparse) {
    tables[kEntries] = Matrix::packed(x.values, real, x.nonzeros);
    tables[kColumns] = Matrix::packed(x.columns, x.index_type, x.nonzeros);
    tables[kStarts] = Matrix::packed(x.offsets, x.index_type, x.rows + 1);
  }
  return tables;
}

Examples examples_of(const Tables& tables, Index cols, Selection rows) {
  const Matrix& offsets = tables[kStarts];
  const SparseMatrix sparse{tables[kEntries].data, tables[kColumns].data, offsets.data,
                            offsets.dtype,         offsets.rows - 1,      cols,
                            tables[kEntries].rows};
  return {{tables[kDense], offsets ? sparse : SparseMatrix{}},
          {tables[kLabels], tables[kValues], tables[kWeights], tables[kOffsets]},
          rows};
}

Index bytes_in(const Matrix& table) { return table.size() * size_of(table.dtype); }

// Device memory for packed tables of these shapes.
class Storage {
 public:
  Storage(Device& device, const Tables& shapes) {
    for (int t = 0; t < kTables; ++t) {
      if (!shapes[t]) continue;
      buffers_[t] = Buffer(device, max<Index>(shapes[t].size(), 1), size_of(shapes[t].dtype));
      tables[t] =
          Matrix::packed(buffers_[t].data(), shapes[t].dtype, shapes[t].rows, shapes[t].cols);
    }
  }

  Tables tables;

 private:
  std::array<Buffer, kTables> buffers_;
};

// All of the data stays on the GPU. Rows go up when they are first asked for, so the first pass
// over them works on one window while the next is on its way.
class ResidentFeed final : public Feed {
 public:
  ResidentFeed(Device& device, const Stream& stream, const Tables& host, const Features& features)
      : device_(device), stream_(stream), host_(host), features_(features), storage_(device, host) {
    if (!host[kDense]) storage_.tables[kDense] = features.dense;  // on the GPU already, if dense
    if (std::ranges::none_of(host, &Matrix::data)) uploaded_ = features.rows();
    allocated_.mark(stream);
  }

  Index capacity() const override { return INT64_MAX; }

  Examples open(Selection rows) override {
    const Current current(stream_.card.ordinal);
    if (rows.count > 0 && uploaded_ < features_.rows()) upload_through(last_of(rows));
    if (rows.order) {
      order_.reserve(device_, rows.count, sizeof(Index));
      device_.upload(order_.data(), rows.order + rows.first, rows.count * sizeof(Index));
      rows = {order_.data<Index>(), 0, rows.count};
    }
    return examples_of(storage_.tables, features_.cols(), rows);
  }

 private:
  static Index last_of(Selection rows) {
    if (!rows.order) return rows.first + rows.count - 1;
    return *std::max_element(rows.order + rows.first, rows.order + rows.first + rows.count);
  }

  void upload_through(Index last) {
    if (last < uploaded_) return;
    Uploader uploader(stream_, allocated_);
    for (int t = 0; t < kTables; ++t) {
      if (!host_[t]) continue;
      const Range rows =
          t <= kWeights ? Range{uploaded_, last + 1} : Range{0, uploaded_ ? 0 : host_[t].rows};
      uploader.send(storage_.tables[t].row_range(rows).data, host_[t],
                    {nullptr, rows.begin, rows.size()});
    }
    uploader.finish();
    uploaded_ = last + 1;
  }

  Device& device_;
  Stream stream_;
  Tables host_;
  Features features_;
  Storage storage_;
  Event allocated_;
  Buffer order_;
  Index uploaded_ = 0;
};

// For data that does not fit. A window of rows lands in one buffer while kernels read the window
// before from another, and is then copied across, so recorded steps always find it in one place.
class StreamedFeed final : public Feed {
 public:
  StreamedFeed(Device& device, const Stream& stream, const Tables& host, Index cols,
               Index window_bytes)
      : stream_(stream),
        host_(host),
        cols_(cols),
        landing_(device, window_shapes(window_bytes)),
        window_(device, landing_.tables) {
    landing_free_.mark(stream);
  }

  Index capacity() const override { return capacity_; }

  Examples open(Selection rows) override {
    const Current current(stream_.card.ordinal);
    Tables sources = host_;
    if (host_[kStarts]) gather_sparse(rows, sources);
    const auto rows_of = [&](int t) {
      return t <= kWeights ? rows : Selection::all(sources[t].rows);
    };

    Uploader uploader(stream_, landing_free_);
    for (int t = 0; t < kTables; ++t) {
      if (sources[t]) uploader.send(landing_.tables[t].data, sources[t], rows_of(t));
    }
    uploader.finish();
    for (int t = 0; t < kTables; ++t) {
      const Matrix landed = landing_.tables[t].row_range({0, rows_of(t).count});
      stream_.copy(window_.tables[t].data, landed.data, bytes_in(landed), cudaMemcpyDeviceToDevice);
    }
    landing_free_.mark(stream_);
    return examples_of(window_.tables, cols_, Selection::all(rows.count));
  }

 private:
  Index offset(Index row) const {
    return with_index(host_[kStarts].dtype,
                      [&]<class I>() -> Index { return *host_[kStarts].at<I>(row); });
  }

  // Any rows may come together, so there is room for all of them to be the longest.
  Tables window_shapes(Index bytes) {
    Index longest = 0, row_bytes = 0;
    for (Index row = 0; row + 1 < host_[kStarts].rows; ++row) {
      longest = max(longest, offset(row + 1) - offset(row));
    }
    const auto per_row = [&](int t) { return t == kEntries || t == kColumns ? longest : 1; };
    for (int t = 0; t < kTables; ++t)
      row_bytes += per_row(t) * host_[t].cols * size_of(host_[t].dtype);
    capacity_ = max<Index>(bytes / row_bytes, 1);

    Tables shapes = host_;
    for (int t = 0; t < kTables; ++t) shapes[t].rows = capacity_ * per_row(t) + (t == kStarts);
    return shapes;
  }

  // Points the sparse tables at a copy of just those rows.
  void gather_sparse(Selection rows, Tables& tables) {
    Index total = 0;
    with_index(host_[kStarts].dtype, [&]<class I>() {
      I* offsets = static_cast<I*>(resize(tables, kStarts, rows.count + 1));
      offsets[0] = 0;
      for (Index i = 0; i < rows.count; ++i) {
        offsets[i + 1] = static_cast<I>(total += offset(rows[i] + 1) - offset(rows[i]));
      }
    });
    for (const Table t : {kEntries, kColumns}) {
      char* to = static_cast<char*>(resize(tables, t, total));
      for (Index i = 0; i < rows.count; ++i) {
        const Matrix row = host_[t].row_range({offset(rows[i]), offset(rows[i] + 1)});
        to = std::copy_n(static_cast<const char*>(row.data), bytes_in(row), to);
      }
    }
  }

  void* resize(Tables& tables, Table t, Index rows) {
    gathered_[t].resize(rows * size_of(host_[t].dtype));
    tables[t] = Matrix::packed(gathered_[t].data(), host_[t].dtype, rows);
    return tables[t].data;
  }

  Stream stream_;
  Tables host_;
  Index cols_, capacity_ = 0;
  Storage landing_, window_;
  Event landing_free_;
  std::array<std::vector<char>, kTables> gathered_;
};

}  // namespace

std::unique_ptr<Feed> make_streamed_feed(Device& device, const Stream& stream,
                                         const Features& features, const Targets& targets,
                                         DType real, Index window_bytes) {
  return std::make_unique<StreamedFeed>(device, stream, tables_of(features, targets, real),
                                        features.cols(), window_bytes);
}

std::unique_ptr<Feed> make_feed(Device& device, const Stream& stream, const Features& features,
                                bool features_on_host, const Targets& targets, DType real) {
  Tables host = tables_of(features, targets, real);
  if (!features_on_host) host[kDense] = {};
  Index bytes = 0;
  for (const Matrix& table : host) bytes += bytes_in(table);

  // Asking for the free memory is slow beside a small fit, which has no use for streaming anyway.
  constexpr Index kSmallBytes = 1 << 20, kWindowBytes = 256 << 20;
  if (features_on_host && bytes > kSmallBytes) {
    stream.wait();  // which also has the pool give back what earlier fits have freed
    std::size_t free = 0, total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    if (bytes > Index(free / 4 * 3)) {  // the rest is for the model and its passes
      return make_streamed_feed(device, stream, features, targets, real,
                                min(kWindowBytes, Index(free / 8)));
    }
  }
  return std::make_unique<ResidentFeed>(device, stream, host, features);
}

}  // namespace fastlin::cuda
