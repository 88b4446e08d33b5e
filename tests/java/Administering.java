import com.google.gson.Gson;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.admin.Namespaces;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminBuilder;
import org.apache.pulsar.client.admin.Topics;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.common.util.ObjectMapperFactory;

/** The client behind pulsar-admin. A request names one of its methods, and gives the arguments. */
final class Administering {
  private Administering() {}

  static PulsarAdmin open(JsonObject request) throws IOException {
    PulsarAdminBuilder builder = PulsarAdmin.builder();
    builder.serviceHttpUrl(request.get("url").getAsString());
    if (request.has("token")) {
      builder.authentication(AuthenticationFactory.token(request.get("token").getAsString()));
    }
    if (request.has("ca_file")) {
      builder.tlsTrustCertsFilePath(request.get("ca_file").getAsString());
      builder.enableTlsHostnameVerification(false);
    }
    return builder.build();
  }

  static Object call(PulsarAdmin admin, JsonObject request) throws Exception {
    boolean isTopics = request.get("group").getAsString().equals("topics");
    String name = request.get("method").getAsString();
    JsonArray given = request.getAsJsonArray("arguments");
    for (Method method : (isTopics ? Topics.class : Namespaces.class).getMethods()) {
      Object[] arguments = method.getName().equals(name) ? arguments(method, given) : null;
      if (arguments != null) {
        try {
          return describe(method.invoke(isTopics ? admin.topics() : admin.namespaces(), arguments));
        } catch (InvocationTargetException error) {
          throw (Exception) error.getCause();
        }
      }
    }
    throw new IllegalArgumentException("No method " + name + " takes " + given);
  }

  /** Null if they do not fit this overload. */
  private static Object[] arguments(Method method, JsonArray given) {
    Class<?>[] types = method.getParameterTypes();
    if (types.length != given.size()) {
      return null;
    }
    Object[] arguments = new Object[types.length];
    for (int i = 0; i < types.length; i++) {
      JsonElement value = given.get(i);
      if (types[i] == MessageId.class && value.isJsonArray()) {
        JsonArray id = value.getAsJsonArray();
        arguments[i] = Reading.parseId(id.size() == 1 ? id.get(0) : id);
      } else if (fits(types[i], value)) {
        arguments[i] = new Gson().fromJson(value, types[i]);
      } else {
        return null;
      }
    }
    return arguments;
  }

  private static boolean fits(Class<?> type, JsonElement value) {
    if (value.isJsonPrimitive()) {
      return type.isPrimitive() || type == String.class;
    }
    return value.isJsonObject() && type == Map.class;
  }

  @SuppressWarnings("unchecked")
  private static Object describe(Object result) {
    if (result instanceof List<?> list) {
      return list.stream().map(Administering::describe).toList();
    }
    if (result instanceof Message<?> message) {
      return Reading.describe((Message<byte[]>) message);
    }
    if (result instanceof MessageId id) {
      return Reading.describe(id);
    }
    return ObjectMapperFactory.getMapper().getObjectMapper().convertValue(result, Object.class);
  }
}
