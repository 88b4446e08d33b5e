package models;

import com.fasterxml.jackson.annotation.*;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import com.fasterxml.jackson.databind.annotation.JsonNaming;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.*;
import java.util.Calendar;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import org.apache.avro.reflect.AvroAlias;
import org.apache.avro.reflect.AvroDefault;
import org.apache.avro.reflect.AvroSchema;

/** Classes as an application has them. The client derives their schemas by reflection. */
public final class Models {
  private Models() {}

  public enum Status { NEW, PAID }

  public static class Address {
    public String city;
    public int zip;
  }

  public static class Order {
    public int id;
    public String customer;
    public String coupon;
    public float weight;
    public Status status;
    public Address address;
    public List<String> tags;
    public Map<String, Long> counts;
  }

  /** Order, with a field promoted, one renamed, one dropped and two added. */
  @AvroAlias(alias = "Order")
  public static class LaterOrder {
    public long id;
    @AvroAlias(alias = "customer") public String buyer;
    public float weight;
    public Status status;
    public Address address;
    public List<String> tags;
    public Map<String, Long> counts;
    @AvroDefault("3") public int priority;
    public String note;
  }

  public static class Logical {
    public Instant instant;
    public LocalDate day;
    public LocalTime time;
    public LocalDateTime local;
    public UUID uuid;
    public BigDecimal amount;
    @AvroSchema("{\"type\":\"bytes\",\"logicalType\":\"decimal\",\"precision\":9,\"scale\":2}")
    public BigDecimal price;
    public byte[] blob;
    public double ratio;
    public boolean flag;
  }

  /** Types that Jackson writes in another form than the schema declares. */
  public static class Legacy {
    public Date date;
    public java.sql.Timestamp stamp;
    public char letter;
    public Map<Integer, String> names;
  }

  public static class Node {
    public String label;
    public Node next;
  }

  public static class Letter {
    public char letter;
  }

  public static class Times {
    public Instant instant;
    public Instant early;
    public Instant never;
    public ZonedDateTime zoned;
    public OffsetDateTime offset;
    public Calendar calendar;
    public LocalDate day;
    public LocalDate lastDay;
    public LocalTime time;
    public LocalDateTime local;
    public OffsetTime offsetTime;
    public Duration duration;
    public Period period;
    public Year year;
    public YearMonth yearMonth;
    public MonthDay monthDay;
    public Month month;
    public DayOfWeek weekday;
    public ZoneId zone;
    public ZoneOffset zoneOffset;
  }

  public static class Formats {
    @JsonFormat(shape = JsonFormat.Shape.STRING) public Instant iso;
    @JsonFormat(shape = JsonFormat.Shape.NUMBER_INT) public Instant millis;

    @JsonFormat(
        shape = JsonFormat.Shape.STRING,
        with = JsonFormat.Feature.WRITE_DATES_WITH_ZONE_ID,
        without = JsonFormat.Feature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
    public ZonedDateTime zoned;

    @JsonFormat(pattern = "yyyy-MM-dd HH:mm:ss") public LocalDateTime spaced;
    @JsonFormat(pattern = "dd.MM.yyyy") public LocalDate dotted;
    @JsonFormat(pattern = "HH'h'mm") public LocalTime clock;
    @JsonFormat(shape = JsonFormat.Shape.STRING) public long quoted;
    @JsonFormat(shape = JsonFormat.Shape.NUMBER) public boolean flag;
    @JsonFormat(shape = JsonFormat.Shape.NUMBER) public Status status;
    @JsonFormat(shape = JsonFormat.Shape.ARRAY) public Address address;
    public Sku sku;

    public void setMillis(long since1970) { millis = Instant.ofEpochMilli(since1970); }
  }

  public static class Sku {
    @JsonValue public final String code;

    @JsonCreator(mode = JsonCreator.Mode.DELEGATING)
    public Sku(String code) { this.code = code; }
  }

  @JsonNaming(PropertyNamingStrategies.KebabCaseStrategy.class)
  public static class Line {
    public int unitCount;
  }

  public static class Renamed {
    @JsonProperty("order_id") public long orderId;
    @JsonProperty("sku") public String productCode;
    public List<Line> lines;
    private boolean isPaid;
    private String eTag;

    public boolean isPaid() { return isPaid; }
    public void setPaid(boolean paid) { isPaid = paid; }
    public String getETag() { return eTag; }
    public void setETag(String tag) { eTag = tag; }

    @JsonProperty(access = JsonProperty.Access.READ_ONLY)
    public int getLineCount() { return lines.size(); }
  }

  @JsonTypeInfo(use = JsonTypeInfo.Id.NAME, property = "kind")
  @JsonSubTypes(@JsonSubTypes.Type(value = Dog.class, name = "dog"))
  public static class Pet {
    public String name;
  }

  public static class Dog extends Pet {
    public String breed;
  }

  public static class Household {
    public List<Pet> pets;
    @JsonUnwrapped public Address address;
  }

  public static class FreeForm {
    public Map<String, Object> attributes;
    public Object anything;
    public ObjectNode object;
    public JsonNode node;
    public Optional<String> nickname;
    public BigInteger huge;
    @JsonRawValue public String raw;

    public void setRaw(JsonNode json) { raw = json.toString(); }
  }
}
