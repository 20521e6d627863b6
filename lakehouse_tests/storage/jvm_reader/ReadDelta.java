import io.delta.kernel.Scan;
import io.delta.kernel.Snapshot;
import io.delta.kernel.Table;
import io.delta.kernel.data.ColumnVector;
import io.delta.kernel.data.Row;
import io.delta.kernel.defaults.engine.DefaultEngine;
import io.delta.kernel.engine.Engine;
import io.delta.kernel.expressions.Column;
import io.delta.kernel.expressions.Literal;
import io.delta.kernel.expressions.Predicate;
import io.delta.kernel.internal.InternalScanFileUtils;
import io.delta.kernel.internal.data.ScanStateRow;
import io.delta.kernel.internal.util.Utils;
import io.delta.kernel.types.*;
import java.io.*;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.util.*;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.hadoop.conf.Configuration;

/**
 * Reads Delta tables with Delta Kernel. Each line of input is a request, and gets a line of JSON.
 *
 * <p>A request has a `path`, and may have a `version`, and a `column` with the value that it
 * `equals`. That only skips files, so every row of the files that are left is returned.
 */
public class ReadDelta {
  public static void main(String[] arguments) throws IOException {
    Engine engine = DefaultEngine.create(new Configuration());
    ObjectMapper json = new ObjectMapper();
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    for (String line; (line = in.readLine()) != null; ) {
      try {
        out.println(json.writeValueAsString(Map.of("rows", read(engine, json.readTree(line)))));
      } catch (RuntimeException error) {
        error.printStackTrace();
        out.println(json.writeValueAsString(Map.of("error", error.toString())));
      }
    }
  }

  static List<Object> read(Engine engine, JsonNode request) throws IOException {
    Table table = Table.forPath(engine, request.get("path").asText());
    Snapshot snapshot =
        request.has("version")
            ? table.getSnapshotAsOfVersion(engine, request.get("version").asLong())
            : table.getLatestSnapshot(engine);
    var builder = snapshot.getScanBuilder();
    if (request.has("column")) {
      String name = request.get("column").asText();
      Literal value = literal(snapshot.getSchema().get(name).getDataType(), request.get("equals"));
      builder = builder.withFilter(new Predicate("=", new Column(name), value));
    }
    Scan scan = builder.build();
    Row state = scan.getScanState(engine);
    StructType stored = ScanStateRow.getPhysicalDataReadSchema(engine, state);
    List<Object> rows = new ArrayList<>();
    for (var files : scan.getScanFiles(engine).toInMemoryList()) {
      for (Row file : files.getRows().toInMemoryList()) {
        var status = Utils.singletonCloseableIterator(InternalScanFileUtils.getAddFileStatus(file));
        var data = engine.getParquetHandler().readParquetFiles(status, stored, Optional.empty());
        for (var batch : Scan.transformPhysicalData(engine, state, file, data).toInMemoryList()) {
          var columns = batch.getData();
          for (int row = 0; row < columns.getSize(); row++) {
            Map<String, Object> values = new LinkedHashMap<>();
            for (int n = 0; n < columns.getSchema().length(); n++) {
              values.put(columns.getSchema().at(n).getName(), value(columns.getColumnVector(n), row));
            }
            rows.add(values);
          }
        }
      }
    }
    return rows;
  }

  /** Dates are days and times are microseconds, both since 1970. Decimals are text. */
  static Object value(ColumnVector column, int row) {
    DataType type = column.getDataType();
    if (column.isNullAt(row)) return null;
    if (type instanceof StringType) return column.getString(row);
    if (type instanceof BooleanType) return column.getBoolean(row);
    if (type instanceof ByteType) return column.getByte(row);
    if (type instanceof ShortType) return column.getShort(row);
    if (type instanceof IntegerType || type instanceof DateType) return column.getInt(row);
    if (type instanceof LongType || type instanceof TimestampType) return column.getLong(row);
    if (type instanceof FloatType) return (double) column.getFloat(row);
    if (type instanceof DoubleType) return column.getDouble(row);
    if (type instanceof DecimalType) return column.getDecimal(row).toPlainString();
    if (type instanceof StructType struct) {
      Map<String, Object> fields = new LinkedHashMap<>();
      for (int n = 0; n < struct.length(); n++) {
        fields.put(struct.at(n).getName(), value(column.getChild(n), row));
      }
      return fields;
    }
    var array = column.getArray(row);
    List<Object> items = new ArrayList<>();
    for (int n = 0; n < array.getSize(); n++) items.add(value(array.getElements(), n));
    return items;
  }

  static Literal literal(DataType type, JsonNode value) {
    if (type instanceof StringType) return Literal.ofString(value.asText());
    if (type instanceof DateType) return Literal.ofDate(value.asInt());
    if (type instanceof TimestampType) return Literal.ofTimestamp(value.asLong());
    if (type instanceof FloatType) return Literal.ofFloat((float) value.asDouble());
    if (type instanceof DoubleType) return Literal.ofDouble(value.asDouble());
    if (type instanceof DecimalType decimal) {
      BigDecimal number = new BigDecimal(value.asText());
      return Literal.ofDecimal(number, decimal.getPrecision(), decimal.getScale());
    }
    return Literal.ofLong(value.asLong());
  }
}
